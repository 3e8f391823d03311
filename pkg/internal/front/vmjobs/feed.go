package vmjobs

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Feed adds to a job's input, and returns how much there was room for within the
// wait. With last, the input ends after data. A suspended VM is not woken: the input
// waits with its memory.
func (s *Service) Feed(ctx context.Context, j Job, data []byte, last bool, wait time.Duration) (sent int, err error) {
	if !isHandedOver(j.Record) {
		// Its pipes outlast its end for a moment.
		if j.State != api.JobRunning {
			return 0, job.InputClosed(j.ID)
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return s.Folder.Feed(ctx, j.ID, data, last)
	}
	// A job can be missing for a moment from where its VM's record has it. That is an error
	// only if it was still so at the last try.
	var missing error
	err = job.Poll(ctx, wait, func() (bool, error) {
		j = s.withState(j.Record)
		if j.State != api.JobRunning || j.Machine == nil {
			return false, job.InputClosed(j.ID)
		}
		taken, err := s.offerInput(ctx, j, data[sent:], last)
		sent += taken
		if errdefs.Is(err, api.CodeNotFound) {
			missing = err
			return false, nil
		}
		missing = nil
		return sent == len(data), err
	})
	if err != nil {
		return sent, err
	}
	return sent, missing
}

// offerInput adds as much as there is room for at this moment.
func (s *Service) offerInput(ctx context.Context, j Job, data []byte, last bool) (taken int, err error) {
	err = machine.Dispatch(ctx, j.Machine, machine.Cases{
		AtRest: func() error {
			taken, err = s.addSavedInput(j, data, last)
			return err
		},
		Live: func(supervisor *control.Client) error {
			taken, err = supervisor.FeedJob(ctx, j.ID, data, last)
			return err
		},
	})
	return taken, err
}

// addSavedInput adds to the input that a claimed VM's saved memory has waiting for a job.
func (s *Service) addSavedInput(j Job, data []byte, last bool) (int, error) {
	v := j.Machine
	jobs := v.Memory.JobsOf(v.ID)
	i := slices.IndexFunc(jobs, func(saved vm.Job) bool { return saved.ID == j.ID })
	if i < 0 {
		return 0, control.ErrNoJob
	}
	saved := &jobs[i]
	dir := s.Folder.Dir(j.ID)
	pending, err := dir.LoadInput(saved.PendingFile)
	if err != nil {
		return 0, err
	}
	position := agentclient.Position{Pending: pending, InputEnded: saved.InputEnded}
	taken, err := position.Accept(data, last)
	if err != nil {
		return 0, err
	}
	if taken == 0 && !position.InputEnded {
		return 0, nil
	}
	saved.InputEnded = position.InputEnded
	saved.PendingFile, err = dir.SaveInput(position.Pending)
	if err != nil {
		return 0, err
	}
	if err := v.Update(func(r *store.Record) { r.Memory.Jobs = jobs }); err != nil {
		return 0, err
	}
	return taken, nil
}
