package exec_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func guestFacts(t *testing.T, h *rig.Home) {
	facts := rig.JSON[struct {
		Guest struct {
			OS, Kernel, Hostname string
			Load                 []float64
			Uptime               int `json:"uptime_s"`
			Memory               int `json:"memory_total_bytes"`
			DiskFree             int `json:"disk_available_bytes"`
		}
	}](h, "info", box).Guest
	rig.Equal(t, "names", facts.Hostname+" "+facts.Kernel, h.Sh(box, "uname -nr"))
	memoryFits := facts.Memory >= 128<<20 && facts.Memory <= 256<<20
	if len(facts.Load) != 3 || facts.Uptime == 0 || !memoryFits || facts.DiskFree == 0 {
		t.Errorf("got %+v", facts)
	}
	rig.Contains(t, h.Run("info", box), "BusyBox", "Guest memory")
}

func modulesLoad(t *testing.T, h *rig.Home) {
	h.Sh(box, "mkdir /merged; mount -t overlay none /merged -o lowerdir=/etc:/root && : </dev/net/tun")
	rig.Contains(t, h.Sh(box, "cat /proc/modules"), "overlay ", "tun ")
}

func snapshotMidStream(t *testing.T, h *rig.Home) {
	const lines = 20000
	script := fmt.Sprintf("echo ready; i=0; until [ -e /go ]; do echo $((i += 1)); sleep 0.05; done; "+
		"seq $((i + 1)) %d; touch /done", lines)
	cmd, output, _ := begin(t, h, "exec", box, "--", script)
	h.Run("clone", box, "fork", "--start")
	defer h.Run("rm", "--force", "--purge", "fork")
	h.Sh(box, "touch /go")
	var want strings.Builder
	for i := range lines {
		fmt.Fprintln(&want, i+1)
	}
	got, err := io.ReadAll(output)
	rig.Must(t, err)
	rig.Equal(t, "the source's output is whole", string(got) == want.String(), true)
	rig.Equal(t, "status", status(cmd), 0)
	finishedIn := h.Sh("fork", "touch /go; until [ -e /done ]; do sleep 0.1; done; hostname")
	rig.Equal(t, "the command carries on in the fork", finishedIn, "fork")
}

func endlessForks(t *testing.T, h *rig.Home) {
	agent := h.Sh(box, "echo $PPID")
	// The watching shell must not fork meanwhile: a refused fork would end it.
	cmd, _, _ := begin(t, h, "exec", box, "--", `exec 2>/dev/null;
		events=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.events
		(bomb() { bomb | bomb & sleep 600; }; bomb) &
		until read -r _ refused <"$events"; [ "$refused" != 0 ]; do :; done; echo full; wait`)
	rig.Equal(t, "the agent during it", h.Sh(box, "echo $PPID"), agent)
	rig.Must(t, cmd.Process.Kill())
	status(cmd)
	awaitGone(t, h, "bomb")
}

func agentReturns(t *testing.T, h *rig.Home) {
	refusal := h.Refused("agent_unreachable", "exec", box, "--", "echo ran >>/runs; kill -9 $PPID; sleep 600")
	rig.Contains(t, refusal, "lost")
	rig.Equal(t, "times that it ran", h.Sh(box, "cat /runs"), "ran")
}

func orderlyStop(t *testing.T, h *rig.Home) {
	h.Sh(box, `sh -c "trap 'sleep 0.3; echo last words >/farewell; exit' TERM; touch /run/armed; sleep 600 & wait" &
		until [ -e /run/armed ]; do sleep 0.1; done; echo unsynced >/data`)
	h.Run("stop", box)
	h.Run("start", box)
	rig.Equal(t, "what was written", h.Sh(box, "cat /data /farewell"), "unsynced\nlast words")
	complaints := h.Sh(box, "dmesg | grep -iE 'EXT4-fs.*(recovery|error|orphan)'; true")
	rig.Equal(t, "complaints about the root", complaints, "")
}

// buildImpostor returns a program that takes the agent's place and misbehaves.
func buildImpostor(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "impostor")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", path, "./impostor")
	build.Env = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	program, err := os.ReadFile(path)
	rig.Must(t, err)
	return program
}

// impostor works in a fork, since the real agent does not come back from it.
func impostor(t *testing.T, h *rig.Home) {
	const victim = "victim"
	others := h.Processes()
	h.Run("clone", box, victim, "--start")
	// It takes over the serial ports, and under KVM the agent may be on vsock.
	if h.Info(victim).Transport != "serial" {
		h.Configure(`transport = "serial"`)
		defer h.Configure("")
		h.Run("restart", victim)
	}
	const install = "cat >/impostor; chmod +x /impostor; exec /impostor"
	h.Pipe(bytes.NewReader(buildImpostor(t)), "exec", victim, "-i", "--", install)

	h.Refused("limit_exceeded", "exec", victim, "--", "oversized")
	h.Refused("corrupt", "exec", victim, "--", "malformed")
	if said := h.Refused("internal", "exec", victim, "--", "escapes"); strings.Contains(said, "\x1b") {
		t.Errorf("the guest's escapes reached the terminal: %q", said)
	}
	cmd, output, _ := begin(t, h, "exec", victim, "--", "endless")
	_, err := io.CopyN(io.Discard, output, 80<<20)
	rig.Must(t, err)
	assertBounded(t, h, victim, cmd)
	rig.Must(t, cmd.Process.Signal(syscall.SIGKILL))
	status(cmd)

	silent := h.Try("exec", victim, "--timeout", "0.1", "--", "silent")
	rig.Equal(t, "a guest that ignores its time-out", silent.Code, 124)
	h.Run("rm", "--force", "--purge", victim)
	isNew := func(p rig.Process) bool { return !slices.Contains(others, p) }
	rig.Eventually(t, "no process of the fork is left", func() bool {
		return !slices.ContainsFunc(h.Processes(), isNew)
	})
}
