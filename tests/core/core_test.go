// Package core_test checks the life of a VM through the real programs: running,
// keeping, deleting, jobs, and what is left after each process is killed.
package core_test

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// begin starts mirage and returns once it has printed a line.
func begin(t *testing.T, h *rig.Home, args ...string) (cmd *exec.Cmd, line string, stderr *strings.Builder) {
	t.Helper()
	cmd = h.Command(args...)
	stderr = &strings.Builder{}
	cmd.Stderr = stderr
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	line, err = bufio.NewReader(stdout).ReadString('\n')
	rig.Must(t, err)
	return cmd, strings.TrimSpace(line), stderr
}

func kill(t *testing.T, pid int) {
	t.Helper()
	rig.Must(t, syscall.Kill(pid, syscall.SIGKILL))
}

func hypervisorOf(t *testing.T, h *rig.Home, name string) int {
	t.Helper()
	supervisor := h.Info(name).SupervisorPID
	for _, p := range h.Processes() {
		if p.Parent == supervisor {
			return p.PID
		}
	}
	t.Fatalf("%s has no hypervisor", name)
	return 0
}

func awaitState(t *testing.T, h *rig.Home, name, state string) (info rig.VM) {
	t.Helper()
	rig.Eventually(t, name+" is "+state, func() bool {
		info = h.Info(name)
		return info.State == state
	})
	return info
}

func entries(t *testing.T, dir string) int {
	t.Helper()
	list, err := os.ReadDir(dir)
	rig.Must(t, err)
	return len(list)
}

// createBooted makes the suspended VM "booted", for sub-tests to clone.
func createBooted(h *rig.Home) {
	h.Run("create", "booted", "--start")
	h.Run("suspend", "booted")
}

// forkBooted starts a clone of "booted", in a fraction of the time of a boot. The clone is
// deleted when the test ends, so that no later test finds its processes.
func forkBooted(t *testing.T, h *rig.Home, name string) {
	t.Helper()
	h.Run("clone", "booted", name, "--start")
	t.Cleanup(func() { h.Run("rm", "--force", "--purge", name) })
}

// editRecord changes a VM's record behind Mirage's back.
func editRecord(t *testing.T, info rig.VM, pattern, replacement string) {
	t.Helper()
	path := info.Dir + "/vm.json"
	record, err := os.ReadFile(path)
	rig.Must(t, err)
	record = regexp.MustCompile(pattern).ReplaceAll(record, []byte(replacement))
	rig.Must(t, os.WriteFile(path, record, 0o600))
}
