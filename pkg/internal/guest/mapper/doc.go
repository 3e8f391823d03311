// Package mapper shows a partition or a logical volume, as diskmap found it, through the kernel's
// device mapper. So a helper VM needs none of LVM's programs.
package mapper
