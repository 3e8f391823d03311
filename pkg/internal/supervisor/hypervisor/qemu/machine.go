package qemu

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

type machine struct {
	hardware vm.Hardware
	// image is the RAM that the machine was restored from, if it was.
	image   *os.File
	line    wire.Line
	process *process
	monitor *monitor
	report  hypervisor.Report

	// storage admits one of Save, Redirect and Shorten at a time.
	storage sync.Mutex
	// screen admits one of DialScreen and Photograph at a time.
	screen sync.Mutex
	// film is a file in memory to which QEMU dumps the screen, if there is one.
	film *os.File

	killed atomic.Bool
	// ended is closed once err is final.
	ended chan struct{}
	err   error
}

var _ interface {
	hypervisor.Machine
	hypervisor.Reporter
	hypervisor.Pinger
	hypervisor.Saver
	hypervisor.SavePreparer
	hypervisor.Redirector
	hypervisor.Screener
	hypervisor.Photographer
	hypervisor.Ejecter
} = (*machine)(nil)

func (m *machine) Line() wire.Line { return m.line }

func (m *machine) Report() hypervisor.Report { return m.report }

func (m *machine) Ping(ctx context.Context) error { return m.monitor.ping(ctx) }

func (m *machine) PowerButton(ctx context.Context) error {
	return m.monitor.run(ctx, "system_powerdown", nil)
}

func (m *machine) Pause(ctx context.Context) error  { return m.monitor.run(ctx, "stop", nil) }
func (m *machine) Resume(ctx context.Context) error { return m.monitor.run(ctx, "cont", nil) }

func (m *machine) Kill() {
	m.killed.Store(true)
	_ = m.process.cmd.Process.Kill()
}

func (m *machine) Wait() error {
	<-m.ended
	return m.err
}

// reap waits for QEMU to exit and decides whether that was a crash.
func (m *machine) reap(shutdown <-chan message) {
	<-m.process.exited
	if m.killed.Load() && m.process.signal() == syscall.SIGKILL {
		return
	}
	if command := m.monitor.overdue.Load(); command != nil {
		m.err = errdefs.New(api.CodeTimeout, "QEMU was ended, since it did not answer %s within %s", *command, commandTimeout)
		return
	}
	// QEMU also exits with 0 when a stranger sends it SIGTERM.
	event, _ := receive(context.Background(), m.monitor, shutdown)
	if m.process.err != nil || event.Data.Reason == "host-signal" {
		m.err = errdefs.New(api.CodeInternal, "QEMU ended unexpectedly: %s", m.process.obituary())
	}
}

// watchForFaults ends a QEMU that has halted its guest for good, as it does
// when KVM cannot go on, so that the VM shows as crashed rather than hangs.
func (m *machine) watchForFaults() {
	ctx := context.Background()
	stops, _ := m.monitor.watch("STOP")
	for {
		if _, err := receive(ctx, m.monitor, stops); err != nil {
			return
		}
		if state, _ := m.runState(ctx); state == "internal-error" {
			_ = m.process.cmd.Process.Kill()
		}
	}
}

type status struct {
	Status string `json:"status"`
	// Error explains a migration that failed.
	Error string `json:"error-desc"`
}

func (m *machine) runState(ctx context.Context) (string, error) {
	reply, err := query[status](ctx, m.monitor, "query-status", nil)
	return reply.Status, err
}

func (m *machine) Eject(ctx context.Context) error {
	if m.hardware.Boot != vm.BootEFI {
		return errdefs.New(api.CodeUnsupported, "the VM has no drive for an ISO")
	}
	return m.monitor.run(ctx, "eject", struct {
		ID    string `json:"id"`
		Force bool   `json:"force"`
	}{cdDrive, true})
}
