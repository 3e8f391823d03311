package control

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
)

// findSupervisor returns the supervisor that holds the claim. It does not need the
// socket, which a cleaner of /tmp may have removed.
func findSupervisor(claim, _ string) (pid int, found bool) {
	wanted, err := os.Stat(claim)
	if err != nil {
		return 0, false
	}
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err == nil && holdsClaim(pid, wanted) && wasSpawned(pid) {
			return pid, true
		}
	}
	return 0, false
}

func holdsClaim(pid int, claim os.FileInfo) bool {
	// Check for a lock first, since a stat of another program's file can hang on its file system.
	details, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, claimFD))
	if !bytes.Contains(details, []byte("FLOCK")) {
		return false
	}
	held, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", pid, claimFD))
	return err == nil && os.SameFile(held, claim)
}

// wasSpawned tells a supervisor from a front that has the claim in the same descriptor.
func wasSpawned(pid int) bool {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	cookie := handshake.MagicCookieKey + "=" + handshake.MagicCookieValue + "\x00"
	return bytes.Contains(environment, []byte(cookie))
}
