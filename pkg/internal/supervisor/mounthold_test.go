package supervisor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	guestagent "github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// mountingGuest is the real agent, on a machine whose one mount the test plays. Like
// the agent of release 1, it goes on sending requests while it is held.
type mountingGuest struct {
	guestagent.Basic
	t          *testing.T
	supervisor *Supervisor
	link       *agentclient.Link
	// dir is the host's folder.
	dir string
	// valve stops what is on its way to the guest, while it is locked.
	valve     sync.Mutex
	holdError error

	streams  chan io.ReadWriter
	conn     *remotefs.Conn
	outcomes []remotefs.Outcome
}

func (g *mountingGuest) Mount(mount wire.Mount, _, _ int) (func(io.ReadWriter), error) {
	g.outcomes = mount.Outcomes
	return func(stream io.ReadWriter) {
		g.streams <- stream
		<-g.t.Context().Done()
	}, nil
}

func (g *mountingGuest) HoldMounts(context.Context, []string) error { return g.holdError }
func (*mountingGuest) KeepMounts([]string)                          {}
func (*mountingGuest) RefreshMounts()                               {}

// valvedPort is the guest's end of the line. The host's write has ended by the time
// that the valve stops it.
type valvedPort struct {
	net.Conn
	valve *sync.Mutex
}

func (p valvedPort) Read(data []byte) (int, error) {
	n, err := p.Conn.Read(data)
	p.valve.Lock()
	defer p.valve.Unlock()
	return n, err
}

func newMountingGuest(t *testing.T) *mountingGuest {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	s := &Supervisor{home: store.Home{Dir: t.TempDir()}, life: t.Context(), log: zap.NewNop(), vm: &store.VM{}}
	rig.Must(t, os.MkdirAll(s.home.LockDir(), 0o700))
	s.vm.Config = vm.Config{Agent: true, Mounts: []vm.Mount{{Host: dir, Guest: "/work"}}}
	g := &mountingGuest{t: t, supervisor: s, dir: dir, streams: make(chan io.ReadWriter, 1)}

	hostControl, guestControl := net.Pipe()
	hostData, guestData := net.Pipe()
	t.Cleanup(func() { _ = errors.Join(hostControl.Close(), hostData.Close()) })
	transports := guestagent.Transports{
		Serial: func() (wire.Port, error) { return valvedPort{guestData, &g.valve}, nil },
	}
	go func() { _ = guestagent.New(g).ServeControl(guestControl, transports) }()
	g.link = agentclient.NewLink(wire.Line{Control: hostControl, Serial: hostData})
	g.connect()
	return g
}

// connect begins a new session.
func (g *mountingGuest) connect() {
	session, err := g.link.Connect(g.t.Context())
	rig.Must(g.t, err)
	rig.Must(g.t, g.supervisor.mountOnConnect(agentclient.New(session.Open)))
	g.supervisor.agent.set(session)
	g.conn = remotefs.NewConn(<-g.streams)
}

// mkdir sends a change. The channel tells whether a reply came.
func (g *mountingGuest) mkdir(name string) <-chan error {
	conn, answered := g.conn, make(chan error, 1)
	go func() {
		request := remotefs.Request{Op: remotefs.Mkdir, ID: 7, Path: name, Mode: 0o755}
		err := errors.Join(conn.Ask(request), conn.Flush())
		if err == nil {
			_, err = conn.NextReply()
		}
		answered <- err
	}()
	return answered
}

func (g *mountingGuest) hostHas(name string) bool {
	_, err := os.Stat(filepath.Join(g.dir, name))
	return err == nil
}

// stallReply makes a change whose reply does not arrive until the valve is unlocked.
func (g *mountingGuest) stallReply() (answered <-chan error) {
	g.valve.Lock()
	answered = g.mkdir("early")
	rig.Eventually(g.t, "the host has made the change", func() bool { return g.hostHas("early") })
	return answered
}

// moment is how long a test watches for what must not happen.
const moment = 100 * time.Millisecond

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), moment)
	t.Cleanup(cancel)
	return ctx
}

// processors is a machine that only pauses.
type processors struct {
	hypervisor.Pauser
	paused     bool
	pauseError error
}

func (p *processors) Pause(context.Context) error {
	p.paused = p.pauseError == nil
	return p.pauseError
}

func (p *processors) Resume(context.Context) error {
	p.paused = false
	return nil
}

func TestASaveWaitsUntilTheGuestHasEveryReply(t *testing.T) {
	g := newMountingGuest(t)
	answered := g.stallReply()
	if err := g.supervisor.drainMounts(briefly(t)); err == nil {
		t.Fatal("the mounts count as drained while a reply is on its way")
	}
	g.valve.Unlock()
	rig.Must(t, g.supervisor.drainMounts(t.Context()))
	rig.Must(t, <-answered)
}

func TestAChangeDuringASaveWaitsForItsEnd(t *testing.T) {
	g := newMountingGuest(t)
	resume, err := g.supervisor.halt(t.Context(), &processors{})
	rig.Must(t, err)
	answered := g.mkdir("late")
	time.Sleep(moment)
	rig.Equal(t, "made during the save", g.hostHas("late"), false)
	rig.Must(t, resume())
	rig.Must(t, <-answered)
	rig.Equal(t, "made after the save", g.hostHas("late"), true)
}

func TestAWithdrawnMountDropsTheChangeThatWaited(t *testing.T) {
	g := newMountingGuest(t)
	rig.Must(t, g.supervisor.holdMounts(t.Context()))
	answered := g.mkdir("late")
	time.Sleep(moment)
	g.supervisor.mounts.withdraw(nil)
	g.supervisor.releaseMounts()
	rig.Equal(t, "answered", <-answered == nil, false)
	rig.Equal(t, "made", g.hostHas("late"), false)
}

func TestMountsCarryOnAfterASaveThatCouldNotBegin(t *testing.T) {
	full := errdefs.New(api.CodeNoSpace, "full")
	for name, failures := range map[string]struct{ hold, pause error }{
		"in the guest": {hold: full}, "in the hypervisor": {pause: full},
	} {
		t.Run(name, func(t *testing.T) {
			g := newMountingGuest(t)
			g.holdError = failures.hold
			machine := &processors{pauseError: failures.pause}
			_, err := g.supervisor.halt(t.Context(), machine)
			rig.Equal(t, "the cause is reported", errdefs.Is(err, api.CodeNoSpace), true)
			rig.Equal(t, "paused", machine.paused, false)
			rig.Must(t, <-g.mkdir("next"))
		})
	}
}

func TestAPauseAlwaysWorksButMayRuleOutASave(t *testing.T) {
	g := newMountingGuest(t)
	s, machine := g.supervisor, &processors{}
	s.vm.Status.State = api.StatePaused
	g.stallReply()
	rig.Must(t, s.pauseWithMounts(briefly(t), machine))
	rig.Equal(t, "paused", machine.paused, true)
	if _, err := s.halt(t.Context(), machine); err == nil || !strings.Contains(errdefs.From(err).Hint, "resume") {
		t.Fatalf("saving a guest that lacks a reply: got %v", err)
	}

	g.valve.Unlock()
	rig.Must(t, s.resumeWithMounts(t.Context(), machine))
	rig.Must(t, s.pauseWithMounts(t.Context(), machine))
	_, err := s.halt(t.Context(), machine)
	rig.Must(t, err)
}

func TestASilentGuestIsSavedIfItHasEveryReply(t *testing.T) {
	g := newMountingGuest(t)
	rig.Must(t, <-g.mkdir("early"))
	rig.Must(t, g.supervisor.drainMounts(t.Context()))
	g.valve.Lock()
	defer g.valve.Unlock()
	rig.Must(t, g.supervisor.holdMounts(briefly(t)))
}

func TestANewSessionBringsTheOutcomesOfTheLast(t *testing.T) {
	g := newMountingGuest(t)
	rig.Must(t, <-g.mkdir("early"))
	g.connect()
	rig.Equal(t, "outcomes", len(g.outcomes), 1)
	rig.Equal(t, "the change's id", g.outcomes[0].ID, 7)
}
