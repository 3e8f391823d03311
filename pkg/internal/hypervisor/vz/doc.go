// Package vz runs guests on Apple's Virtualization.framework. It is a thin layer
// over github.com/Code-Hex/vz that carries out what package plan decides.
//
// The build tag vzstub compiles the driver on any host, against a stand-in for
// that library: see docs/platforms.md. Without the tag, the driver of any host
// but an Apple Silicon Mac only says why it cannot run.
package vz
