// Package framework plays Virtualization.framework on Linux, for tests. It keeps
// the rules that Apple documents and that users of the framework report: the
// state machine, locked disks, what must match on a restore, the limit of two
// macOS guests, and what a locked screen or keychain does. An emulated QEMU runs
// the guests. It is a model, and proves nothing about a real Mac.
//
// The modules beside it put the APIs of vz and purego on top.
package framework
