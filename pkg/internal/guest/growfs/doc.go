// Package growfs extends a mounted ext4 over a disk that has grown.
package growfs
