// Package native makes the calls into macOS that vz v3.7.1 lacks: the private
// VNC server, guest provisioning, and the state of the host's locks. It goes
// through purego rather than cgo, so that it can be checked without a Mac.
package native
