package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/stage"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// builder answers the calls of a VM that carries out the steps of a Dockerfile.
type builder struct {
	machine *Linux
	// busy is held by each call. One that follows a cancelled step waits until that has ended.
	busy sync.Mutex
	// caches are the indexes of the disks that hold cache mounts.
	caches []int
}

// stageRoutes are the calls of a builder. Only a guest that Mirage booted can be one.
func (s *Server) stageRoutes() []route {
	machine, ok := s.machine.(*Linux)
	if !ok || !machine.Managed {
		return nil
	}
	b := &builder{machine: machine}
	return []route{
		replyRoute(wire.CallMountStage, b.mount),
		rawRoute(wire.CallRunStep, b.serveStep),
		replyRoute(wire.CallFreezeStage, b.freeze),
		replyRoute(wire.CallReleaseCaches, b.releaseCaches),
	}
}

func (b *builder) mount(_ context.Context, request wire.MountStage) (wire.None, error) {
	b.busy.Lock()
	defer b.busy.Unlock()
	for i, disk := range request.Disks {
		if err := stage.MountDisk(i, disk); err != nil {
			return wire.None{}, err
		}
		if disk.Use == wire.AsCache {
			b.caches = append(b.caches, i)
		}
	}
	return wire.None{}, nil
}

func (b *builder) freeze(_ context.Context, request wire.FreezeStage) (wire.None, error) {
	b.busy.Lock()
	defer b.busy.Unlock()
	return wire.None{}, stage.SetFrozen(request.Frozen)
}

func (b *builder) releaseCaches(context.Context, wire.None) (wire.None, error) {
	b.busy.Lock()
	defer b.busy.Unlock()
	var errs []error
	for _, index := range b.caches {
		errs = append(errs, stage.UnmountDisk(index))
	}
	b.caches = nil
	return wire.None{}, errors.Join(errs...)
}

// serveStep is no downloadRoute, whose buffer would hold the output back.
func (b *builder) serveStep(c *call, step wire.RunStep) error {
	b.busy.Lock()
	defer b.busy.Unlock()
	exit, err := b.runStep(c.watch(), step, c)
	if err != nil {
		return err
	}
	if err := c.CloseWrite(); err != nil {
		return err
	}
	return c.Send(&exit)
}

func (b *builder) runStep(ctx context.Context, step wire.RunStep, output io.Writer) (wire.Exit, error) {
	if err := stage.ClearScratch(); err != nil {
		return wire.Exit{}, err
	}
	process, err := b.startStep(step)
	if err != nil {
		return wire.Exit{}, err
	}
	defer process.close()
	stopWatching := context.AfterFunc(ctx, process.Kill)

	// If the process fails before it replies, its output says why and its exit code that it has.
	request := stepRequest{RunStep: step, ExtraTrust: b.machine.trust.pem != ""}
	var reply stepReply
	conn := wire.NewConn(process.socket)
	if conn.Send(&request) == nil {
		_ = conn.Receive(&reply)
	}
	if _, err := io.Copy(output, process.output); err != nil {
		process.Kill()
	}
	status, err := process.Wait()
	stopWatching()
	if err != nil {
		return wire.Exit{}, err
	}

	exit := wire.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		exit.Code = wire.ExitSignalled + int(status.Signal())
	}
	exit.OutOfMemory = exit.Code != 0 && process.OutOfMemory()
	return exit, stage.RemoveStubs(wire.DiskRoot(0), reply.Stubs)
}

// stepProcess is a process of this program that becomes the command of a step.
type stepProcess struct {
	Tree
	// socket carries a stepRequest and a stepReply.
	socket *os.File
	// output has its stdout and stderr.
	output *os.File
}

func (p *stepProcess) close() {
	p.Release()
	_ = p.socket.Close()
	_ = p.output.Close()
}

func (b *builder) startStep(step wire.RunStep) (*stepProcess, error) {
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer nothing.Close()
	socket, theirs, err := newChildSocket()
	if err != nil {
		return nil, err
	}
	defer unix.Close(theirs)
	output, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	defer writeEnd.Close()

	tree, err := b.machine.Spawn(b.machine.Self, []string{"mirage-guest", StepFlag}, &syscall.ProcAttr{
		Dir:   "/",
		Files: []uintptr{nothing.Fd(), writeEnd.Fd(), writeEnd.Fd(), uintptr(theirs)},
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: stage.Namespaces(step)},
	})
	if err != nil {
		return nil, errors.Join(err, socket.Close(), output.Close())
	}
	return &stepProcess{Tree: tree, socket: socket, output: output}, nil
}
