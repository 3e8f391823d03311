package vmjobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// cancelTimeout is how long a cancel keeps trying while other calls change the job's VM.
const cancelTimeout = 30 * time.Second

// Cancel ends a job, and returns it as it then stands. One that has ended is left as it is.
func (s *Service) Cancel(ctx context.Context, j Job) (Job, error) {
	if !isHandedOver(j.Record) {
		record, err := s.Folder.Cancel(ctx, j.ID)
		if err != nil || !isHandedOver(record) {
			return Job{Record: record}, err
		}
		j.Record = record // It was handed over meanwhile.
	}
	err := job.Poll(ctx, cancelTimeout, func() (bool, error) {
		j = s.withState(j.Record)
		if j.State != api.JobRunning {
			return true, nil
		}
		if j.Machine == nil {
			return false, nil
		}
		// The VM may be woken just for this. The turn keeps other calls from seeing it run.
		err := machine.InTurn(ctx, j.Machine, "job_cancel", store.InOrder, func() error {
			return s.killCommand(ctx, j.Machine, j.ID)
		})
		if errdefs.Is(err, api.CodeNotFound) {
			err = nil // The job or its VM has just changed state.
		}
		j = s.withState(j.Record)
		return j.State != api.JobRunning, err
	})
	return j, err
}

// killCommand has the guest kill a job's command. A VM that is paused or suspended runs
// for just as long as that takes, so that no later copy of its memory has the process.
func (s *Service) killCommand(ctx context.Context, v *store.VM, id string) error {
	if !slices.Contains(v.Jobs(), id) {
		return control.ErrNoJob
	}
	kill := machine.Cases{
		AtRest: func() error { return control.ErrNoJob },
		Live:   func(supervisor *control.Client) error { return supervisor.CancelJob(ctx, id) },
	}
	if !isHalted(v.Status.State) {
		return machine.Dispatch(ctx, v, kill)
	}
	haltAgain := s.VMs.Pause
	if v.Status.State == api.StateSuspended {
		haltAgain = s.VMs.Suspend
	}
	if err := s.VMs.Resume(ctx, v); err != nil {
		return err
	}
	killErr := machine.Dispatch(ctx, v, kill)
	if err := haltAgain(context.WithoutCancel(ctx), v); err != nil {
		return errors.Join(killErr, err)
	}
	return killErr
}
