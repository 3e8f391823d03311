package qemu

import (
	"context"
	"errors"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// start returns a machine whose processors run. After an error, no QEMU is left.
func start(ctx context.Context, p platform, spec hypervisor.Spec) (*machine, error) {
	m, err := launch(p, spec)
	if err != nil {
		return nil, err
	}
	err = m.awaitRunning(ctx)
	if errors.Is(err, errMonitorClosed) {
		<-m.ended
		select {
		case err := <-m.patchFailure:
			return nil, err
		default:
			return nil, explainEarlyExit(m.process, spec)
		}
	}
	if err != nil {
		m.Kill()
		<-m.ended
		return nil, err
	}
	return m, nil
}

// explainEarlyExit returns the error for a QEMU that exited before its guest ran.
func explainEarlyExit(qemu *process, spec hypervisor.Spec) error {
	if spec.Restore != nil && qemu.rejectedState() {
		return errRestore(qemu.exitMessage())
	}
	if qemu.lacksDevice() {
		return errdefs.New(api.CodeMissingDependency,
			"this host's QEMU lacks a device: %s", qemu.exitMessage()).
			WithHint("Some distributions package devices apart from QEMU. Install the full set: " +
				"qemu-kvm on RHEL, qemu on Fedora, qemu-full on Arch.")
	}
	return errdefs.New(api.CodeBootFailed, "QEMU did not start: %s", qemu.exitMessage()).
		WithHint("Mirage needs QEMU 7.2 or later; check the host with `mirage doctor` (host_info).")
}

// launch starts the QEMU process, and the goroutines that look after it until it exits.
func launch(p platform, spec hypervisor.Spec) (*machine, error) {
	var files openFiles
	defer files.closeTheirs()
	if err := files.open(spec, p.vsock); err != nil {
		files.closeOurs()
		return nil, err
	}
	args := arguments(p, spec, files.cid)
	qemu, err := spawn(p.binary, args, allocatorSettings(spec), files.inherited[:], p.pinned)
	if err != nil {
		files.closeOurs()
		return nil, err
	}
	m := &machine{
		hardware:     spec.Hardware,
		restoredRAM:  files.restoredRAM,
		screenDump:   files.screenDump,
		deviceStates: files.deviceStates,
		patchFailure: files.patchFailure,
		line:         files.line,
		process:      qemu,
		monitor:      newMonitor(files.monitor, qemu.kill),
		ended:        make(chan struct{}),
	}
	shutdown, _ := m.monitor.watch("SHUTDOWN")
	go m.watchForFaults()
	go func() {
		copyConsole(spec.Console, files.console)
		m.err = m.awaitExit(shutdown)
		files.closeOurs()
		close(m.ended)
	}()
	return m, nil
}

// copyConsole reads to the end even if the log fails, or the guest would stall.
func copyConsole(log io.Writer, console io.Reader) {
	buffer := make([]byte, 4096)
	for {
		n, err := console.Read(buffer)
		if err != nil {
			return
		}
		if log != nil {
			_, _ = log.Write(buffer[:n])
		}
	}
}

// awaitRunning returns as soon as the processors run. QEMU starts them without being asked.
func (m *machine) awaitRunning(ctx context.Context) error {
	resumed, stop := m.monitor.watch("RESUME")
	defer stop()
	if err := m.monitor.negotiate(ctx); err != nil {
		return err
	}
	state, err := m.runState(ctx)
	if err != nil {
		return err
	}
	if state == "running" {
		return nil
	}
	_, err = receive(ctx, m.monitor, resumed)
	return err
}
