// Package fuse shows a host folder in a Linux guest. It answers the kernel's
// FUSE requests by asking the host in the remotefs protocol.
//
// The mount is no device of the VM, so it can come and go while the VM runs and
// never stands in the way of a snapshot. When the stream to the host breaks,
// requests wait for the next one, and open files are opened again by name. Before
// the host breaks a stream on purpose, it has the mount copy each open file that
// has no name to the guest's disk.
//
// It speaks to the kernel itself: the FUSE libraries open files and pipes in
// their package init, which PID 1 cannot afford before /dev exists.
package fuse
