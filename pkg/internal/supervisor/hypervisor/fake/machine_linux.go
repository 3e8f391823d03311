package fake

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// FailSaves is the path of a file. While the guest has it, every save of its memory fails.
const FailSaves = "/run/fail-saves"

// machine is one guest, through all of its reboots.
type machine struct {
	spec hypervisor.Spec
	// The host's ends of the devices, and the guest's.
	control, data, console                *net.UnixConn
	guestControl, guestData, guestConsole *os.File

	// mu guards the fields below. It is held while the guest's files are written out.
	mu      sync.Mutex
	current *boot
	paused  bool
	killed  bool

	// ended is closed once err is final.
	ended chan struct{}
	err   error
}

var _ interface {
	hypervisor.Machine
	hypervisor.Saver
} = (*machine)(nil)

func newMachine(spec hypervisor.Spec) (*machine, error) {
	m := &machine{spec: spec, ended: make(chan struct{})}
	if err := m.openDevices(); err != nil {
		return nil, err
	}
	go func() { _, _ = io.Copy(spec.Console, m.console) }()

	var err error
	m.current, err = m.startBoot(spec.Restore)
	if err != nil {
		m.closeDevices()
		return nil, err
	}
	go func() {
		m.err = m.run()
		m.closeDevices()
		close(m.ended)
	}()
	return m, nil
}

func (m *machine) openDevices() (err error) {
	m.control, m.guestControl, err = socketpair.Stream()
	if err != nil {
		return err
	}
	m.data, m.guestData, err = socketpair.Stream()
	if err != nil {
		return err
	}
	m.console, m.guestConsole, err = socketpair.Stream()
	return err
}

func (m *machine) closeDevices() {
	devices := []io.Closer{
		m.control, m.data, m.console,
		m.guestControl, m.guestData, m.guestConsole,
	}
	for _, device := range devices {
		_ = device.Close()
	}
}

// run returns when a boot ends in anything but a reboot.
func (m *machine) run() error {
	for {
		m.current.serveSyncs(m.sync)
		again, err := m.finishBoot()
		if !again {
			return err
		}
	}
}

// finishBoot waits for the guest's processes to end, and boots again if they asked for it.
func (m *machine) finishBoot() (again bool, err error) {
	ending := m.current.wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.current.close()
	switch {
	case m.killed:
		return false, nil
	case ending == crashed:
		return false, errdefs.New(api.CodeInternal, "the fake guest ended unexpectedly")
	}
	if err := m.current.writeDisks(m.spec.Disks); err != nil {
		return false, err
	}
	if ending == poweredOff {
		return false, nil
	}
	next, err := m.startBoot(nil)
	if err != nil {
		return false, err
	}
	m.current = next
	return true, nil
}

// sync writes the guest's files to its disk, unless a pause or a power cut came first.
func (m *machine) sync() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.paused || m.killed {
		return errors.New("the guest does not run")
	}
	return m.current.writeDisks(m.spec.Disks)
}

func (m *machine) Line() wire.Line { return wire.Line{Control: m.control, Serial: m.data} }

func (m *machine) PowerButton(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current.signal(agentPID, syscall.SIGTERM)
}

func (m *machine) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.killed = true
	m.current.kill()
}

func (m *machine) Wait() error {
	<-m.ended
	return m.err
}

func (m *machine) Pause(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.paused = true
	return m.current.stopAll(ctx)
}

func (m *machine) Resume(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.paused = false
	return m.current.continueAll()
}

func (m *machine) Save(ctx context.Context, to hypervisor.SaveTarget) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.paused {
		return errdefs.New(api.CodeWrongState, "the machine is not paused")
	}
	if _, err := os.Stat(m.current.path(FailSaves)); err == nil {
		return errors.New("the save fails on request")
	}
	return m.current.writeState(to.State)
}
