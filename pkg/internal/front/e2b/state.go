package e2b

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// state is a sandbox's state, as the SDKs know it.
type state string

const (
	running state = "running"
	// paused covers every state from which the VM can be started.
	paused state = "paused"
)

// observed is a sandbox with what the engine has just said of its VM.
type observed struct {
	sandbox
	vm api.VMSummary
	// vmStarted is when the VM was last started. A list leaves it out.
	vmStarted time.Time
}

// mayHaveNewLease reports whether a VM that runs past its noted end may have been started
// otherwise, as by `mirage start`. If not, its supervisor is about to pause it.
func (o observed) mayHaveNewLease() bool {
	return time.Since(o.vmStarted) < time.Duration(o.TimeoutS)*time.Second
}

// hasEnded reports whether the VM's time is up. It may take a moment more to shut down.
func (o observed) hasEnded() bool { return !o.vm.Expires.IsZero() && time.Now().After(o.vm.Expires) }

func (o observed) state() state {
	if o.vm.State == api.StateRunning {
		return running
	}
	return paused
}

// observe asks the engine about a sandbox's VM. It forgets a sandbox that has none.
func (s *Server) observe(ctx context.Context, record sandbox) (observed, error) {
	info, err := op.Await(ctx, s.engineOf(record), api.VMInfo, api.InfoArgs{Name: record.VM})
	if errdefs.Is(err, api.CodeNotFound) {
		s.sandboxes.remove(record.ID)
		return observed{}, errNoSandbox(record.ID)
	}
	if err != nil {
		return observed{}, err
	}
	seen := observed{sandbox: record, vm: info.VMSummary, vmStarted: info.Started}
	if seen.hasEnded() {
		return observed{}, errNoSandbox(record.ID)
	}
	return seen, nil
}

func (s *Server) engineOf(record sandbox) op.Caller { return op.As(s.caller, record.Client) }

func (r sandbox) lease() api.LeaseArgs {
	return api.LeaseArgs{LeaseS: r.TimeoutS, LeaseEnd: r.OnTimeout}
}

// endOfLease returns when a VM stops running whose lease has just begun.
func endOfLease(seconds int, vm api.VMSummary) time.Time {
	end := time.Now().UTC().Add(time.Duration(seconds) * time.Second)
	if !vm.Expires.IsZero() && vm.Expires.Before(end) {
		return vm.Expires
	}
	return end
}

// renew gives a sandbox a new lease. One that is paused keeps it for its next start.
func (s *Server) renew(ctx context.Context, record sandbox, seconds int) error {
	record.TimeoutS = seconds
	args := api.AdjustArgs{Name: record.VM, LeaseArgs: record.lease()}
	result, err := op.Await(ctx, s.engineOf(record), api.VMAdjust, args)
	if err != nil {
		return err
	}
	return s.noteLease(ctx, record, result.VMSummary)
}

// resume starts a paused sandbox, with a lease of that many seconds.
func (s *Server) resume(ctx context.Context, record sandbox, seconds int) error {
	if err := s.renew(ctx, record, seconds); err != nil {
		return err
	}
	record.TimeoutS = seconds
	result, err := op.Await(ctx, s.engineOf(record), api.VMStart, api.StartArgs{Name: record.VM})
	if err != nil {
		return err
	}
	return s.noteLease(ctx, record, result.VMSummary)
}

func (s *Server) noteLease(ctx context.Context, record sandbox, vm api.VMSummary) error {
	return s.sandboxes.update(context.WithoutCancel(ctx), record.ID, func(stored *sandbox) {
		stored.TimeoutS = record.TimeoutS
		if vm.State == api.StateRunning {
			stored.EndAt = endOfLease(record.TimeoutS, vm)
		}
	})
}

// halt pauses or kills a sandbox, in its turn. It first notes the end, so that other requests
// wait for the outcome. One that arrived just after a pause would wake the VM.
func (s *Server) halt(ctx context.Context, record sandbox, haltVM func() error) error {
	noteEnd := func(at time.Time) error {
		return s.sandboxes.update(context.WithoutCancel(ctx), record.ID, func(stored *sandbox) { stored.EndAt = at })
	}
	if err := noteEnd(time.Now().UTC()); err != nil {
		return err
	}
	if err := haltVM(); err != nil {
		return errors.Join(err, noteEnd(record.EndAt))
	}
	return nil
}

// wake returns nil if a sandbox runs whose end has been noted, or if it has now resumed by itself.
func (s *Server) wake(ctx context.Context, id string) error {
	end, err := s.turns.take(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	// The request whose turn it was may have killed or resumed it.
	record, found, err := s.sandboxes.read(id)
	switch {
	case err != nil:
		return err
	case !found:
		return errNoSandbox(id)
	case time.Now().Before(record.EndAt):
		return nil
	}
	seen, err := s.observe(ctx, record)
	switch {
	case err != nil:
		return err
	case seen.state() == running && seen.mayHaveNewLease():
		return nil
	case record.AutoResume:
		return s.resume(ctx, record, record.TimeoutS)
	default:
		return errPaused()
	}
}

// deleteVM moves a VM to the trash, and reports whether there was one.
func deleteVM(ctx context.Context, engine op.Caller, name string) (existed bool, err error) {
	// A client that gives up must not leave the VM half deleted, or running.
	ctx = context.WithoutCancel(ctx)
	_, err = op.Await(ctx, engine, api.VMDelete, api.DeleteArgs{Name: name, Confirm: true, Force: true})
	if errdefs.Is(err, api.CodeNotFound) {
		return false, nil
	}
	return err == nil, err
}
