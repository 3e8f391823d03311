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

// machine is a guest in a QEMU process.
type machine struct {
	hardware vm.Hardware
	// restoredRAM is the RAM image that the machine was restored from. It is nil after a boot.
	restoredRAM *os.File
	line        wire.Line
	process     *process
	monitor     *monitor
	report      hypervisor.Report

	// storageMu admits one of Save, Redirect and Rebase at a time.
	storageMu sync.Mutex
	// patchFailure has the reason if the restore's stream broke off on this side.
	patchFailure <-chan error
	// deviceStates is the pipe through which a direct save gets the state of the devices.
	deviceStates *os.File
	// layout is found by the first direct save. storageMu guards it.
	layout *layout
	// screenMu admits one of DialScreen and Screenshot at a time.
	screenMu sync.Mutex
	// screenDump is a file in memory to which QEMU writes screenshots. It is nil if the
	// machine has no display.
	screenDump *os.File

	killed atomic.Bool
	// ended is closed once err is final.
	ended chan struct{}
	err   error
}

var _ interface {
	hypervisor.Machine
	hypervisor.Reporter
	hypervisor.Pinger
	hypervisor.PageSaver
	hypervisor.Redirector
	hypervisor.ScreenDialer
	hypervisor.Screenshotter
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
	m.process.kill()
}

func (m *machine) Wait() error {
	<-m.ended
	return m.err
}

// awaitExit waits for QEMU to exit. It returns nil after a power-off or a Kill, and
// otherwise why QEMU crashed.
func (m *machine) awaitExit(shutdown <-chan message) error {
	<-m.process.exited
	if m.killed.Load() && m.process.signal() == syscall.SIGKILL {
		return nil
	}
	if command := m.monitor.overdue.Load(); command != nil {
		return errdefs.New(api.CodeTimeout,
			"QEMU was ended, since it did not answer %s within %s", *command, commandTimeout)
	}
	// QEMU also exits with 0 when another program sends it SIGTERM. Only the reason in
	// its SHUTDOWN event tells that from a power-off.
	event, _ := receive(context.Background(), m.monitor, shutdown)
	if m.process.err != nil || event.Data.Reason == "host-signal" {
		return errdefs.New(api.CodeInternal, "QEMU ended unexpectedly: %s", m.process.exitMessage())
	}
	return nil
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
			m.process.kill()
		}
	}
}

// status is the reply to query-status and to query-migrate.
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
	drive := struct {
		ID    string `json:"id"`
		Force bool   `json:"force"`
	}{ID: cdDrive, Force: true}
	return m.monitor.run(ctx, "eject", drive)
}
