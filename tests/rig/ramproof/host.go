// Package ramproof holds the fast ways of saving a guest's memory to a full save by migration. It
// drives the real programs, on this host or in a guest that serves as one.
package ramproof

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const (
	// echoPort is the port on the host's loopback to which guests send their traffic.
	echoPort = "7000"
	// guestProbe is where a guest has the probe.
	guestProbe = "/probe"
)

// BuildProbe returns the path of the program in ./probe, built for an architecture.
func BuildProbe(t *testing.T, arch string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "probe")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", path, "./tests/rig/ramproof/probe")
	build.Dir = rig.Checkout()
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return path
}

// Host is where the guests run. They get a network, so it must be cut off from all others.
type Host struct {
	t    *testing.T
	home *rig.Home
	// probe is the path of the probe on that host.
	probe string
}

// NewHost starts the server for the guests' traffic. Like every program on the host, that runs
// behind the home's Prefix.
func NewHost(t *testing.T, home *rig.Home, probe string) Host {
	h := Host{t: t, home: home.In(t), probe: probe}
	server := h.command(probe, "echo", "127.0.0.1:"+echoPort)
	input, err := server.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, server.Start())
	t.Cleanup(func() {
		_ = input.Close()
		_ = server.Wait()
	})
	return h
}

// In returns the same host for use in a subtest.
func (h Host) In(t *testing.T) Host { return Host{t: t, home: h.home.In(t), probe: h.probe} }

func (h Host) command(program string, args ...string) *exec.Cmd {
	home := h.home.In(h.t)
	home.Program = program
	return home.Command(args...)
}

// run runs a program on the host, which must succeed, and returns its stdout.
func (h Host) run(program string, args ...string) []byte {
	h.t.Helper()
	home := h.home.In(h.t)
	home.Program = program
	return []byte(home.Run(args...))
}

// Boot starts a new VM with these further flags of `mirage create`, and makes it busy. probe is
// the host's path of a probe for the guest's architecture.
func (h Host) Boot(name, probe string, flags ...string) *Guest {
	h.t.Helper()
	h.home.Run(slices.Concat([]string{
		"create", name, "--start", "--cpus", "1", "--memory", "256M", "--display", "640x480",
		"--net", "allowlist", "--allow", "host.mirage.internal:" + echoPort,
	}, flags)...)
	h.home.Run("cp", probe, name+":"+guestProbe)
	return h.StartWork(name)
}

// StartWork makes a VM busy that has the probe, and has just booted.
func (h Host) StartWork(name string) *Guest {
	h.t.Helper()
	// The pipe ends when the probe is ready, or has failed.
	start := "rm -f /busy; (" + guestProbe + " work host.mirage.internal:" + echoPort + " 2>&1 &) | cat"
	rig.Equal(h.t, "what the probe said", h.home.Sh(name, start), "")
	return h.adopt(h.home.Info(name))
}

// adopt sends a stream to a VM in which the probe works, and checks the probe's data.
func (h Host) adopt(vm rig.VM) *Guest {
	h.t.Helper()
	stream := h.home.Command("exec", vm.Name, "-i", "--timeout", "1h", "--", "cat >/run/stream")
	stream.Stdin = rand.Reader
	rig.Must(h.t, stream.Start())
	h.t.Cleanup(func() {
		_ = stream.Process.Kill()
		_ = stream.Wait()
	})
	g := &Guest{VM: vm, host: h, t: h.t}
	g.WantIntact()
	return g
}
