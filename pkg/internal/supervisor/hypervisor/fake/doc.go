// Package fake is a driver for tests. Its guests start in milliseconds, because they
// share the host's kernel: each is the real agent and busybox in Linux namespaces of
// their own, where they see none of the host's files, processes or networks.
//
// A guest keeps its files in memory, as in a page cache. They reach its disk only when
// the host asks the agent to sync, or when the guest shuts down, so a power cut loses
// what a real one could. /run never reaches the disk. A saved memory holds all of the
// files but no process: test running processes across a save on a real VM.
//
// The guest is a second run of the program that holds the driver, so that program must
// call RunGuestIfAsked before anything else.
package fake
