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
// home. Each of them has the home in its environment or on its command line.
func (h *Home) Processes() (found []Process) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		program, err := os.Readlink(dir + "/exe") // fails for a zombie
		program = strings.TrimSuffix(filepath.Base(program), " (deleted)")
		if err != nil || !strings.HasPrefix(program, "mirage") && !strings.HasPrefix(program, "qemu") {
			continue
		}
		environ, _ := os.ReadFile(dir + "/environ")
		cmdline, _ := os.ReadFile(dir + "/cmdline")
		if !bytes.Contains(environ, []byte("MIRAGE_HOME="+h.Dir+"\x00")) && !bytes.Contains(bytes.ReplaceAll(cmdline, []byte(",,"), []byte(",")), []byte(h.Dir+"/")) {
			continue
		}
		p := Process{Program: program}
		p.PID, _ = strconv.Atoi(filepath.Base(dir))
		status, _ := os.ReadFile(dir + "/status")
		if _, rest, ok := strings.Cut(string(status), "PPid:"); ok {
			p.Parent, _ = strconv.Atoi(strings.Fields(rest)[0])
		}
		found = append(found, p)
	}
	return found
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

// cleanUp kills what the test has left running, which works whatever state the
// test has put the home in.
func (h *Home) cleanUp() {
	for left := h.Processes(); len(left) > 0; left = h.Processes() {
		for _, p := range left {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		time.Sleep(10 * time.Millisecond)
	}
	// A long home has its sockets in /tmp.
	records, _ := filepath.Glob(h.Path("*", "*", "vm.json"))
	for _, path := range records {
		var record struct{ Status struct{ Socket string } }
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &record) == nil && os.Remove(record.Status.Socket) == nil {
			_ = os.Remove(filepath.Dir(record.Status.Socket))
		}
	}
}
