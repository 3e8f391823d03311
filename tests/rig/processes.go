package rig

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig/sigstop"
)

// Process is a running process that belongs to a home.
type Process struct {
	PID, Parent int
	// Program is the base name of its executable.
	Program string
}

// Processes returns the fronts, workers, supervisors and hypervisors of this
// home.
func (h *Home) Processes() (found []Process) {
	procDirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, procDir := range procDirs {
		executable, err := os.Readlink(procDir + "/exe")
		if err != nil {
			continue // a zombie, or a process that has just ended
		}
		program := strings.TrimSuffix(filepath.Base(executable), " (deleted)")
		isMirageOrQEMU := strings.HasPrefix(program, "mirage") || strings.HasPrefix(program, "qemu")
		if !isMirageOrQEMU || !h.owns(procDir) {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(procDir))
		found = append(found, Process{PID: pid, Parent: parentPID(procDir), Program: program})
	}
	return found
}

// owns reports whether a process has this home in its environment or on its command line.
func (h *Home) owns(procDir string) bool {
	environ, _ := os.ReadFile(procDir + "/environ")
	if bytes.Contains(environ, []byte("MIRAGE_HOME="+h.Dir+"\x00")) {
		return true
	}
	cmdline, _ := os.ReadFile(procDir + "/cmdline")
	// A comma in a path is doubled in QEMU's options.
	return strings.Contains(strings.ReplaceAll(string(cmdline), ",,", ","), h.Dir+"/")
}

// parentPID returns 0 for a process that has ended.
func parentPID(procDir string) int {
	status, _ := os.ReadFile(procDir + "/status")
	_, rest, found := strings.Cut(string(status), "PPid:")
	if !found {
		return 0
	}
	pid, _ := strconv.Atoi(strings.Fields(rest)[0])
	return pid
}

// Freeze stops a process with SIGSTOP and waits until it stands still. It runs again
// when thaw is called, or else when the test ends.
func Freeze(t testing.TB, pid int) (thaw func()) {
	t.Helper()
	process, err := os.FindProcess(pid)
	Must(t, err)
	Must(t, process.Signal(syscall.SIGSTOP))
	thaw = func() { _ = process.Signal(syscall.SIGCONT) } // It may have been killed.
	t.Cleanup(thaw)
	Must(t, sigstop.Wait(t.Context(), "/proc/"+strconv.Itoa(pid)))
	return thaw
}

// AwaitQuiet waits until no process of this home is left.
func (h *Home) AwaitQuiet() {
	h.t.Helper()
	Eventually(h.t, "no process is left", func() bool { return len(h.Processes()) == 0 })
}

// cleanUp kills what the test has left running. It uses no mirage command, so it works
// even in a home that the test has damaged.
func (h *Home) cleanUp() {
	for left := h.Processes(); len(left) > 0; left = h.Processes() {
		for _, p := range left {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		time.Sleep(10 * time.Millisecond)
	}
	h.removeSockets()
}

// removeSockets removes the supervisors' sockets. They are in /tmp if the home's path is too
// long for a socket, and then they do not go with the test's folder.
func (h *Home) removeSockets() {
	records, _ := filepath.Glob(h.Path("*", "*", "vm.json"))
	for _, path := range records {
		data, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		var record struct{ Status struct{ Socket string } }
		if err := json.Unmarshal(data, &record); err != nil {
			continue
		}
		if err := os.Remove(record.Status.Socket); err != nil {
			continue
		}
		_ = os.Remove(filepath.Dir(record.Status.Socket)) // it fails while other sockets are there
	}
}
