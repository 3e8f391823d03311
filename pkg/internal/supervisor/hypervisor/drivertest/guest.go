package drivertest

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// stepTimeout bounds each step, with room for emulation on a busy host.
const stepTimeout = 2 * time.Minute

// guest is a started machine, and the host's ends of all its devices.
type guest struct {
	hypervisor.Machine
	// probed is what the driver's Probe said about the hardware.
	probed  vm.Hypervisor
	spec    hypervisor.Spec
	console console
	// cable is the other end of the network card. It leads nowhere else.
	cable net.Conn
	// lastSave is what the next save of its RAM builds on.
	lastSave *ram.Saved

	link    *agentclient.Link
	session *agentclient.Session
	agent   *agentclient.Client
}

// freshSpec is the bootable guest with an identity and a root disk of its own,
// in a folder whose name needs quoting.
func (s suite) freshSpec(t *testing.T) hypervisor.Spec {
	t.Helper()
	spec := s.bootable
	spec.Identity = vm.Identity{MAC: "52:54:00:12:34:ab"}
	if identifier, ok := s.newDriver().(hypervisor.Identifier); ok {
		var err error
		spec.Identity.Machine, err = identifier.NewMachineID(spec.Hardware.OS)
		must(t, err)
	}
	dir := filepath.Join(t.TempDir(), "a b,c=d:e")
	must(t, os.Mkdir(dir, 0o700))
	root := filepath.Join(dir, disk.NewRawName())
	must(t, hostfs.Clone(spec.Disks[0].Path, root))
	return withRoot(spec, root)
}

func withRoot(spec hypervisor.Spec, path string) hypervisor.Spec {
	spec.Disks = slices.Clone(spec.Disks)
	spec.Disks[0] = hypervisor.Disk{Path: path, Overlay: disk.IsOverlay(path)}
	return spec
}

func (s suite) tryStart(ctx context.Context, t *testing.T, spec hypervisor.Spec) (*guest, error) {
	t.Helper()
	driver := s.newDriver()
	g := &guest{spec: spec}
	var err error
	g.probed, err = driver.Probe(t.Context(), spec.Hardware)
	must(t, err)
	g.spec.Lock, err = hostfs.TryLock(filepath.Join(t.TempDir(), "lock"))
	must(t, err)
	g.spec.Console = &g.console
	g.spec.Frames, g.cable = datagramPair(t)
	g.Machine, err = driver.Start(ctx, g.spec)
	if err != nil {
		must(t, g.spec.Lock.Close())
		if hostfs.Held(g.spec.Lock.Name()) {
			t.Errorf("a process outlives the failed start: %v", err)
		}
		return nil, err
	}
	t.Cleanup(func() {
		g.Kill()
		err := g.Wait()
		if t.Failed() {
			t.Logf("the machine ended with %v; its console:\n%s", err, g.console.text.String())
		}
		_ = g.spec.Lock.Close()
	})
	return g, nil
}

// start returns a guest that is ready for commands.
func (s suite) start(t *testing.T, spec hypervisor.Spec) *guest {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	g, err := s.tryStart(ctx, t, spec)
	cancel() // The context bounds only the start.
	must(t, err)
	g.link = agentclient.NewLink(g.Line())
	g.connect(t)
	return g
}

// failToStart returns the error of a start that must fail.
func (s suite) failToStart(ctx context.Context, t *testing.T, spec hypervisor.Spec) error {
	t.Helper()
	_, err := s.tryStart(ctx, t, spec)
	if err == nil {
		t.Fatal("the machine started")
	}
	return err
}

func (g *guest) connect(t *testing.T) {
	t.Helper()
	var err error
	g.session, err = g.link.Connect(stepContext(t))
	must(t, err)
	g.agent = agentclient.New(g.session.Open)
	must(t, g.agent.Setup(stepContext(t), wire.Setup{Time: time.Now()}))
}

// sh returns the trimmed output of a command that must succeed.
func (g *guest) sh(t *testing.T, command string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	stdio := agentclient.Stdio{Stdout: &stdout, Stderr: &stderr}
	exit, err := g.agent.Exec(stepContext(t), wire.Exec{Command: command}, stdio)
	if err != nil || exit.Code != 0 {
		t.Fatalf("%s: %v, %+v: %s", command, err, exit, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

func (g *guest) expect(t *testing.T, command, want string) {
	t.Helper()
	if got := g.sh(t, command); got != want {
		t.Errorf("%s printed %q, want %q", command, got, want)
	}
}

type console struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

func (c *console) contains(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Contains(c.text.String(), text)
}

func datagramPair(t *testing.T) (card *os.File, peer net.Conn) {
	t.Helper()
	peer, card, err := socketpair.Frames()
	must(t, err)
	t.Cleanup(func() {
		_ = card.Close()
		_ = peer.Close()
	})
	return card, peer
}

// stepContext returns a context that ends after stepTimeout.
func stepContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func isUnsupported(err error) bool {
	return errdefs.Is(err, api.CodeUnsupported)
}
