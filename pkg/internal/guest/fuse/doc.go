// Package fuse shows a host folder in a Linux guest. It answers the kernel's
// FUSE requests by asking the host in the remotefs protocol.
//
// # Caching
//
// The kernel caches names, attributes and content without a time limit, so work on files
// that have not changed never leaves it. The host reports each change to what it has
// described (changes_linux.go), and the mount has the kernel drop that part
// (notices_linux.go). The mount's own tree (tree_linux.go) is what the host last said.
// A folder that a process is in outlasts its name there (departed_linux.go).
//
// # Opens
//
// The kernel does not report opens and closes either, which would cost a round trip each.
// So requests find their files by path, and what depends on a file being open is learned
// from /proc: which files must outlive their names (opens_linux.go), and when a lock has
// ended (locks_linux.go).
//
// # Snapshots
//
// The mount is no device of the VM, so it can come and go while the VM runs and
// never stands in the way of a snapshot. When the stream to the host breaks,
// requests wait for the next one (resume_linux.go). Before the host breaks a stream on
// purpose, it has the mount copy each open file that has no name (hold_linux.go).
//
// # Concurrency
//
// One mutex guards a Mount, and its methods hold it except while they wait. The host's
// replies are handled in the order in which it sent them.
//
// The package speaks to the kernel itself. Under emulation a request through go-fuse took
// about 45% longer, and a program such as tar makes eight for each file.
package fuse
