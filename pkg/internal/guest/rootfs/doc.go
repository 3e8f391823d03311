// Package rootfs turns a Linux guest's root file system, or its changes from a base, into the
// layer of a container image. Unlike a copy of files, it keeps owners, setuid bits, devices,
// hard links and extended attributes.
package rootfs
