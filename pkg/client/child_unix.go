//go:build unix

package client

import (
	"os/exec"
	"syscall"
)

// leaveProcessGroup keeps Ctrl-C from the child, so that a program can still make calls as it ends.
func leaveProcessGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }
