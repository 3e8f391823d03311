package qemu

import (
	"context"
	"io"
	"net"
	"os"

	"github.com/mdlayher/vsock"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The file descriptors that QEMU inherits.
const (
	fdMonitor = 3 + iota
	fdConsole
	fdControl
	fdData // the agent's data port, or the vhost-vsock device
	fdFrames
	fdState
	fdLock
	fdScreenDump
	fdDeviceStates
	fdEnd
)

// openFiles is the sockets and files that connect one QEMU to this process.
type openFiles struct {
	monitor *net.UnixConn
	console *net.UnixConn
	line    wire.Line
	// cid is the guest's vsock address, if it has one.
	cid uint32
	// These become the fields of machine that have the same names.
	deviceStates *os.File
	screenDump   *os.File
	restoredRAM  *os.File

	// patchFailure gets the error of a SavedMemory.Patches that could not read its pages.
	patchFailure chan error

	// inherited is what QEMU gets, from fdMonitor on.
	inherited [fdEnd - fdMonitor]*os.File
	// ours stay open until the machine has ended, and theirs only until QEMU has started.
	ours   []io.Closer
	theirs []io.Closer
}

// open makes all that the spec needs. After an error, the caller closes what is open.
func (f *openFiles) open(spec hypervisor.Spec, overVsock bool) (err error) {
	f.inherit(fdFrames, spec.Frames)
	f.inherit(fdLock, spec.Lock)
	f.monitor, err = f.openSocket(fdMonitor)
	if err != nil {
		return err
	}
	f.console, err = f.openSocket(fdConsole)
	if err != nil {
		return err
	}
	if err := f.openAgentLine(overVsock); err != nil {
		return err
	}
	if err := f.openDeviceStates(); err != nil {
		return err
	}
	if spec.Hardware.Display != (vm.Display{}) {
		if err := f.openScreenDump(); err != nil {
			return err
		}
	}
	if spec.Restore != nil {
		return f.openSavedMemory(*spec.Restore, spec.Hardware.MemoryMB)
	}
	return nil
}

func (f *openFiles) inherit(fd int, file *os.File) { f.inherited[fd-fdMonitor] = file }

// openSocket makes a socket pair, gives QEMU one end as fd, and returns the other.
func (f *openFiles) openSocket(fd int) (*net.UnixConn, error) {
	ours, theirs, err := socketpair.Stream()
	if err != nil {
		return nil, err
	}
	f.inherit(fd, theirs)
	f.ours = append(f.ours, ours)
	f.theirs = append(f.theirs, theirs)
	return ours, nil
}

func (f *openFiles) openAgentLine(overVsock bool) error {
	control, err := f.openSocket(fdControl)
	if err != nil {
		return err
	}
	f.line.Control = control
	if overVsock {
		return f.openVsock()
	}
	data, err := f.openSocket(fdData)
	if err != nil {
		return err
	}
	f.line.Serial = data
	return nil
}

func (f *openFiles) openVsock() error {
	device, cid, err := claimCID()
	if err != nil {
		return err
	}
	f.inherit(fdData, device)
	// While our copy is open, no other VM can take the address and be dialled by mistake.
	f.ours = append(f.ours, device)
	f.cid = cid
	f.line.Vsock = func(ctx context.Context) (net.Conn, error) { return dialAgent(ctx, cid) }
	return nil
}

func dialAgent(ctx context.Context, cid uint32) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Dial takes no context, but the kernel gives up after two seconds.
	conn, err := vsock.Dial(cid, wire.VsockPort, nil)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (f *openFiles) openScreenDump() error {
	file, err := newMemoryFile("screen")
	if err != nil {
		return err
	}
	f.inherit(fdScreenDump, file)
	f.ours = append(f.ours, file)
	f.screenDump = file
	return nil
}

func (f *openFiles) openDeviceStates() error {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	f.inherit(fdDeviceStates, theirs)
	f.ours = append(f.ours, ours)
	f.theirs = append(f.theirs, theirs)
	f.deviceStates = ours
	return nil
}

// openSavedMemory streams the saved device state to QEMU, whose newer versions take no
// plain file by descriptor. QEMU opens the RAM image itself, by its path.
func (f *openFiles) openSavedMemory(saved hypervisor.SavedMemory, memoryMB int) error {
	conn, err := f.openSocket(fdState)
	if err != nil {
		return err
	}
	state, err := f.openSavedFile(saved.State)
	if err != nil {
		return err
	}
	f.restoredRAM, err = f.openSavedFile(saved.RAM)
	if err != nil {
		return err
	}
	// QEMU would grow an empty image rather than refuse it.
	info, err := f.restoredRAM.Stat()
	if err != nil || info.Size() != int64(memoryMB)<<20 {
		return errdefs.New(api.CodeCorrupt,
			"%w: its RAM image does not hold %d MiB", hypervisor.ErrRestore, memoryMB)
	}
	f.patchFailure = make(chan error, 1)
	go func() {
		defer conn.Close()
		defer state.Close()
		// QEMU reports a stream that breaks off.
		if saved.Patches == nil {
			_, _ = io.Copy(conn, state)
		} else {
			_ = join(conn, state, reportingTo(f.patchFailure, saved.Patches), info.Size())
		}
	}()
	return nil
}

// reportingTo returns patches that also sends its own error to failure. An error in passing a page
// on is not sent, since it only says that QEMU has gone.
func reportingTo(failure chan<- error, patches func(pageFunc) error) func(pageFunc) error {
	return func(put pageFunc) error {
		var putErr error
		err := patches(func(offset int64, page []byte) error {
			putErr = put(offset, page)
			return putErr
		})
		if err != nil && putErr == nil {
			failure <- err
		}
		return err
	}
}

func (f *openFiles) openSavedFile(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "%w: %w", hypervisor.ErrRestore, err)
	}
	f.ours = append(f.ours, file)
	return file, nil
}

func (f *openFiles) closeOurs()   { closeAll(f.ours) }
func (f *openFiles) closeTheirs() { closeAll(f.theirs) }

func closeAll(closers []io.Closer) {
	for _, closer := range closers {
		_ = closer.Close()
	}
}
