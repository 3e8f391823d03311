// Package vz runs guests on Apple's Virtualization.framework. It is a thin layer
// over github.com/Code-Hex/vz that carries out what package plan decides.
//
// The build tag vzstub compiles the driver on any host, against a stand-in for
// that library: see docs/platforms.md. Without the tag, the driver of any host
// but a Mac only says why it cannot run.
//
// The library's Intel build lacks macOS guests, saved memory and Rosetta. Calls
// to those belong in silicon.go or install.go, which an Intel build leaves out.
package vz
