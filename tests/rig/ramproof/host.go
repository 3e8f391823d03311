// Package ramproof holds the fast ways of saving a guest's memory to a full save by migration. It
// drives the real programs, on this host or in a guest that serves as one.
package ramproof

import (
	"crypto/rand"
	"fmt"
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
	// It lasts as long as the test, which is longer than the rig lets a command run.
	words := slices.Concat(home.Prefix, []string{probe, "echo", "127.0.0.1:" + echoPort})
	server := exec.CommandContext(t.Context(), words[0], words[1:]...)
	server.Env = home.Environ()
	input, err := server.StdinPipe() // it serves while this is open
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

// run runs a program on the host, which must succeed, and returns its stdout.
func (h Host) run(program string, args ...string) []byte {
	h.t.Helper()
	home := h.home.In(h.t)
	home.Program = program
	return []byte(home.Run(args...))
}

// Flags are those of `mirage create` that give a VM all that the probe needs.
var Flags = []string{
	"--cpus", "1", "--memory", "256M", "--display", "640x480",
	"--net", "allowlist", "--allow", "host.mirage.internal:" + echoPort,
}

// Boot starts a new VM with these flags on top of Flags, and makes it busy.
func (h Host) Boot(name, probe string, flags ...string) *Guest {
	h.t.Helper()
	h.home.Run(slices.Concat([]string{"create", name, "--start"}, Flags, flags)...)
	return h.StartWork(name, probe)
}

// StartWork makes a running VM busy. probe is the host's path of a probe for the guest's architecture.
func (h Host) StartWork(name, probe string) *Guest {
	h.t.Helper()
	h.home.Run("cp", probe, name+":"+guestProbe)
	// The pipe ends when the probe is ready, or has failed.
	start := fmt.Sprintf("rm -f /busy; (%s work host.mirage.internal:%s 2>&1 & echo $! >/run/probe.pid) | cat",
		guestProbe, echoPort)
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
