package e2b

import (
	"context"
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
	seen := observed{sandbox: record, vm: info.VMSummary}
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

// noteEnd makes later requests ask the engine whether the sandbox runs.
func (s *Server) noteEnd(ctx context.Context, record sandbox) error {
	return s.sandboxes.update(ctx, record.ID, func(stored *sandbox) { stored.EndAt = time.Now().UTC() })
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
