package control

import (
	"errors"
	"os"
)

// HasSupervisor reports whether a supervisor, and not just a front, holds a VM. It takes
// the arguments of Kill.
func HasSupervisor(claim, socket string) bool {
	_, found := findSupervisor(claim, socket)
	return found
}

// Kill ends a supervisor that does not answer, and with it its hypervisor. claim is the
// path of the VM's lock. The kernel says which process that is: the id in the VM's record
// may have passed to another program. Finding none is no error.
func Kill(claim, socket string) error {
	pid, found := findSupervisor(claim, socket)
	if !found {
		return nil
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer process.Release() //nolint:errcheck // it only closes a descriptor
	// On Linux, process is a handle that stays with one process even if its id is used again.
	// Look once more, in case that happened before the handle was taken.
	if again, found := findSupervisor(claim, socket); !found || again != pid {
		return nil
	}
	if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}
