//go:build !unix

package client

import "os/exec"

// leaveProcessGroup has nothing to do where Mirage does not run. A client there uses a server.
func leaveProcessGroup(*exec.Cmd) {}
