package machine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// cancelTimeout is how long a cancel keeps trying while other calls change the job's VM.
const cancelTimeout = 30 * time.Second

// HandedCommand is a command for a supervisor to follow.
type HandedCommand struct {
	// Exec is nil for a command that runs already.
	Exec  *wire.Exec
	Began time.Time
	// Stdin is all of its input so far, and MoreInput says that callers may add to it.
	Stdin     []byte
	MoreInput bool
}

// HandOverJob puts the guest's supervisor in charge of the command of a job.
func (h *Host) HandOverJob(ctx context.Context, guest *Guest, current *job.Job, command HandedCommand) error {
	return current.HandOver(guest.VM.ID, func(logged int64) error {
		file, remove, err := h.Jobs().Dir(current.ID()).LendInput(command.Stdin)
		if err != nil {
			return err
		}
		defer remove()
		return guest.Supervisor.FollowJob(ctx, vm.Job{
			ID: current.ID(), Began: command.Began, Output: logged,
			PendingFile: file, InputEnded: !command.MoreInput,
		}, command.Exec)
	})
}

// FeedJob adds to a job's input, and returns how much there was room for within the
// wait. With last, the input ends after data. A suspended VM is not woken: the input
// waits with its memory.
func (h *Host) FeedJob(ctx context.Context, j Job, data []byte, last bool, wait time.Duration) (sent int, err error) {
	if j.VMID == "" {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return h.Jobs().Feed(ctx, j.ID, data, last)
	}
	// refusal is the last sign that the job was not where its VM's record had it.
	var refusal error
	err = job.Poll(ctx, wait, func() (bool, error) {
		j = h.withState(j.Record)
		if j.State != api.JobRunning || j.Machine == nil {
			return false, job.InputClosed(j.ID)
		}
		n, err := h.offerInput(ctx, j, data[sent:], last)
		sent += n
		refusal = nil
		if errdefs.Is(err, api.CodeNotFound) {
			refusal = err
			return false, nil
		}
		return sent == len(data), err
	})
	if err != nil {
		return sent, err
	}
	return sent, refusal
}

// offerInput adds as much as there is room for at this moment.
func (h *Host) offerInput(ctx context.Context, j Job, data []byte, last bool) (taken int, err error) {
	err = h.either(ctx, j.Machine,
		func() error {
			taken, err = h.addSavedInput(j, data, last)
			return err
		},
		func(supervisor *control.Client) error {
			taken, err = supervisor.FeedJob(ctx, j.ID, data, last)
			return err
		})
	return taken, err
}

// addSavedInput adds to the input that a claimed VM's saved memory has waiting for a job.
func (h *Host) addSavedInput(j Job, data []byte, last bool) (int, error) {
	v, dir := j.Machine, h.Jobs().Dir(j.ID)
	jobs := v.Memory.JobsOf(v.ID)
	i := slices.IndexFunc(jobs, func(saved vm.Job) bool { return saved.ID == j.ID })
	if i < 0 {
		return 0, control.ErrNoJob
	}
	pending, err := dir.LoadInput(jobs[i].PendingFile)
	if err != nil {
		return 0, err
	}
	position := agentclient.Position{Pending: pending, InputEnded: jobs[i].InputEnded}
	taken, err := position.Accept(data, last)
	if err != nil || taken == 0 && !position.InputEnded {
		return 0, err
	}
	jobs[i].InputEnded = position.InputEnded
	if jobs[i].PendingFile, err = dir.SaveInput(position.Pending); err != nil {
		return 0, err
	}
	if err := v.Update(func(r *store.Record) { r.Memory.Jobs = jobs }); err != nil {
		return 0, err
	}
	return taken, nil
}

// CancelJob ends a job, and returns it as it then stands. One that has ended is left as it is.
func (h *Host) CancelJob(ctx context.Context, j Job) (Job, error) {
	if j.VMID == "" {
		record, err := h.Jobs().Cancel(ctx, j.ID)
		if err != nil || record.VMID == "" {
			return Job{Record: record}, err
		}
		j.Record = record // It was handed over meanwhile.
	}
	err := job.Poll(ctx, cancelTimeout, func() (bool, error) {
		if j = h.withState(j.Record); j.State != api.JobRunning {
			return true, nil
		}
		if j.Machine == nil {
			return false, nil
		}
		// In its turn, no other call takes a VM that was woken for this for one that should run.
		err := h.InTurn(ctx, j.Machine, "job_cancel", store.InOrder, func(h *Host) error {
			return h.killCommand(ctx, j.Machine, j.ID)
		})
		if errdefs.Is(err, api.CodeNotFound) {
			err = nil // The job or its VM has just changed state.
		}
		j = h.withState(j.Record)
		return j.State != api.JobRunning, err
	})
	return j, err
}

// killCommand has the guest kill a job's command. A VM that is paused or suspended runs
// for just as long as that takes, so that no later copy of its memory has the process.
func (h *Host) killCommand(ctx context.Context, v *store.VM, id string) (err error) {
	if !slices.Contains(v.Jobs(), id) {
		return control.ErrNoJob
	}
	if state := v.Status.State; state == api.StatePaused || state == api.StateSuspended {
		if err := h.Resume(ctx, v); err != nil {
			return err
		}
		haltAgain := h.Pause
		if state == api.StateSuspended {
			haltAgain = h.Suspend
		}
		defer func() {
			if haltErr := haltAgain(context.WithoutCancel(ctx), v); haltErr != nil {
				err = errors.Join(err, haltErr)
			}
		}()
	}
	return h.either(ctx, v,
		func() error { return control.ErrNoJob },
		func(supervisor *control.Client) error { return supervisor.CancelJob(ctx, id) })
}
