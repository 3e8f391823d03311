package vmjobs

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// SendEvent passes a signal or a terminal's size to a job's command, within the wait. Unlike
// input, neither can wait for a VM that stands still.
func (s *Service) SendEvent(ctx context.Context, j Job, event op.Event, wait time.Duration) error {
	if !isHandedOver(j.Record) {
		// A worker records the end before it closes its pipes, which would still take the event.
		if j.State != api.JobRunning {
			return job.NotRunning(j.ID)
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return s.Folder.SendEvent(ctx, j.ID, event)
	}
	order := wire.ExecControl{Signal: wire.Signal(event.Signal)}
	if event.Signal == "" {
		order.Resize = &wire.Size{Rows: uint16(event.Rows), Columns: uint16(event.Columns)}
	}
	send := machine.Cases{
		AtRest: func() error { return control.ErrNoJob },
		Live:   func(supervisor *control.Client) error { return supervisor.ControlJob(ctx, j.ID, order) },
	}
	// As in Feed, a job that is missing from its VM is looked for again.
	var outcome error
	err := job.Poll(ctx, wait, func() (bool, error) {
		j = s.withState(j.Record)
		if j.State != api.JobRunning || j.Machine == nil {
			return false, job.NotRunning(j.ID)
		}
		if j.Waiting() != "" {
			const format = "%s takes no signal or size while its VM is %s"
			return false, errdefs.New(api.CodeWrongState, format, j.ID, j.Waiting()).
				WithHint("Send it after `mirage resume %s` (vm_resume).", j.VM)
		}
		outcome = machine.Dispatch(ctx, j.Machine, send)
		return !errdefs.Is(outcome, api.CodeNotFound), nil
	})
	if err != nil {
		return err
	}
	return outcome
}
