package qemu

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"github.com/mdlayher/vsock"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func start(ctx context.Context, p platform, spec hypervisor.Spec) (*machine, error) {
	m, err := launch(p, spec)
	if err != nil {
		return nil, err
	}
	if err = m.awaitRunning(ctx); err == nil {
		return m, nil
	}
	if !errors.Is(err, errMonitorClosed) {
		m.Kill()
		<-m.ended
		return nil, err
	}
	<-m.ended
	if spec.Restore != nil && m.process.rejectedState() {
		return nil, errdefs.New(api.CodeCorrupt, "%w: %s", hypervisor.ErrRestore, m.process.obituary())
	}
	if m.process.lacksDevice() {
		return nil, errdefs.New(api.CodeMissingDependency, "this host's QEMU lacks a device: %s", m.process.obituary()).
			WithHint("Some distributions package devices apart from QEMU. Install the full set: " +
				"qemu-kvm on RHEL, qemu on Fedora, qemu-full on Arch.")
	}
	return nil, errdefs.New(api.CodeBootFailed, "QEMU did not start: %s", m.process.obituary()).
		WithHint("Mirage needs QEMU 7.2 or later; check the host with `mirage doctor` (host_info).")
}

func launch(p platform, spec hypervisor.Spec) (*machine, error) {
	var w wiring
	defer w.theirs.close()
	w.inherit(fdFrames, spec.Frames)
	w.inherit(fdLock, spec.Lock)
	monitor, console := w.socket(fdMonitor), w.socket(fdConsole)
	line, cid := w.agentLine(p.vsock)
	var image, film *os.File
	if spec.Hardware.Display != (vm.Display{}) {
		film = w.film()
	}
	if spec.Restore != nil {
		image = w.restore(*spec.Restore, spec.Hardware.MemoryMB)
	}
	var qemu *process
	if w.err == nil {
		qemu, w.err = spawn(p.binary, arguments(p, spec, cid), w.inherited[:], p.pinned)
	}
	if w.err != nil {
		w.ours.close()
		return nil, w.err
	}
	m := &machine{
		hardware: spec.Hardware, image: image, film: film, line: line,
		process: qemu, monitor: newMonitor(monitor, func() { _ = qemu.cmd.Process.Kill() }), ended: make(chan struct{}),
	}
	shutdown, _ := m.monitor.watch("SHUTDOWN")
	go m.watchForFaults()
	go func() {
		copyConsole(spec.Console, console)
		m.reap(shutdown)
		w.ours.close()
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

// awaitRunning returns as soon as the processors run, which QEMU sees to by itself.
func (m *machine) awaitRunning(ctx context.Context) error {
	resumed, stop := m.monitor.watch("RESUME")
	defer stop()
	if err := m.monitor.negotiate(ctx); err != nil {
		return err
	}
	if state, err := m.runState(ctx); err != nil || state == "running" {
		return err
	}
	_, err := receive(ctx, m.monitor, resumed)
	return err
}

// wiring gathers the descriptors of one start. It keeps its first error, and
// does nothing after it.
type wiring struct {
	inherited    [fdEnd - fdMonitor]*os.File
	ours, theirs closers
	err          error
}

func (w *wiring) inherit(fd int, file *os.File) { w.inherited[fd-fdMonitor] = file }

func (w *wiring) socket(fd int) (ours *net.UnixConn) {
	if w.err != nil {
		return nil
	}
	var theirs *os.File
	if ours, theirs, w.err = hypervisor.NewStream(); w.err == nil {
		w.inherit(fd, theirs)
		w.ours, w.theirs = append(w.ours, ours), append(w.theirs, theirs)
	}
	return ours
}

func (w *wiring) agentLine(overVsock bool) (line wire.Line, cid uint32) {
	line.Control = w.socket(fdControl)
	if !overVsock || w.err != nil {
		line.Serial = w.socket(fdData)
		return line, 0
	}
	var device *os.File
	if device, cid, w.err = claimCID(); w.err == nil {
		w.inherit(fdData, device)
		// Our copy keeps the address from a stranger until the machine has ended.
		w.ours = append(w.ours, device)
	}
	line.Vsock = func(ctx context.Context) (net.Conn, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		// The kernel gives up after two seconds.
		conn, err := vsock.Dial(cid, wire.VsockPort, nil)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	return line, cid
}

func (w *wiring) film() (film *os.File) {
	if w.err != nil {
		return nil
	}
	if film, w.err = newMemoryFile("screen"); w.err == nil {
		w.inherit(fdFilm, film)
		w.ours = append(w.ours, film)
	}
	return film
}

// restore streams the saved device state to QEMU, whose newer versions take no
// plain file by descriptor. It returns the RAM image, which QEMU opens itself.
func (w *wiring) restore(saved hypervisor.SavedMemory, memoryMB int) (image *os.File) {
	conn, state, image := w.socket(fdState), w.openSaved(saved.State), w.openSaved(saved.RAM)
	if w.err != nil {
		return nil
	}
	// QEMU would grow an empty image rather than refuse it.
	if info, err := image.Stat(); err != nil || info.Size() != int64(memoryMB)<<20 {
		w.err = errdefs.New(api.CodeCorrupt, "%w: its RAM image does not hold %d MiB", hypervisor.ErrRestore, memoryMB)
		return nil
	}
	go func() {
		defer conn.Close()
		defer state.Close()
		// QEMU reports a stream that breaks off.
		_, _ = io.Copy(conn, state)
	}()
	return image
}

func (w *wiring) openSaved(path string) *os.File {
	if w.err != nil {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		w.err = errdefs.New(api.CodeCorrupt, "%w: %w", hypervisor.ErrRestore, err)
		return nil
	}
	w.ours = append(w.ours, file)
	return file
}
