package control

import (
	"context"
	"encoding/json"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// JobService is what a supervisor does for the background commands in its guest.
type JobService interface {
	FollowJob(ctx context.Context, job vm.Job, exec *wire.Exec) error
	FeedJob(ctx context.Context, id string, data []byte, last bool) (taken int, err error)
	ControlJob(ctx context.Context, id string, control wire.ExecControl) error
	CancelJob(ctx context.Context, id string) error
}

// ErrNoJob says that the job has ended, or that its VM has changed state since the front
// looked. It crosses to the front as an error with the code api.CodeNotFound.
var ErrNoJob error = &api.Error{
	Code:    api.CodeNotFound,
	Message: "the job does not run in this VM at the moment",
}

// FollowJob puts the supervisor in charge of a job. It starts exec, or without one
// takes over the command that runs already.
func (c *Client) FollowJob(ctx context.Context, job vm.Job, exec *wire.Exec) error {
	encoded, err := json.Marshal(job)
	if err != nil {
		return err
	}
	request := &controlpb.FollowJobRequest{Job: encoded}
	if exec != nil {
		request.Exec = wire.Marshal(exec)
	}
	_, err = call(ctx, c, changeTimeout, c.rpc.FollowJob, request)
	return err
}

// FeedJob adds to a job's input without waiting, and returns how much there was room for.
// With last, the input ends once all of data is in.
func (c *Client) FeedJob(ctx context.Context, id string, data []byte, last bool) (int, error) {
	if len(data) > wire.InputWindow {
		// There is never room for more, so the caller will come back with the rest.
		data = data[:wire.InputWindow]
		last = false
	}
	request := &controlpb.FeedJobRequest{Id: id, Data: data, Last: last}
	reply, err := call(ctx, c, changeTimeout, c.rpc.FeedJob, request)
	return int(reply.GetTaken()), err
}

// ControlJob sends a job's command a signal, or resizes its terminal. It does not wait.
func (c *Client) ControlJob(ctx context.Context, id string, control wire.ExecControl) error {
	request := &controlpb.ControlJobRequest{Id: id, Control: wire.Marshal(&control)}
	_, err := call(ctx, c, changeTimeout, c.rpc.ControlJob, request)
	return err
}

// CancelJob kills a job's command, and returns when its end is recorded.
func (c *Client) CancelJob(ctx context.Context, id string) error {
	_, err := call(ctx, c, changeTimeout, c.rpc.CancelJob, &controlpb.CancelJobRequest{Id: id})
	return err
}

func (s server) FollowJob(ctx context.Context, r *controlpb.FollowJobRequest) (*empty, error) {
	var job vm.Job
	if err := json.Unmarshal(r.GetJob(), &job); err != nil {
		return reply(err)
	}
	var exec *wire.Exec
	if len(r.GetExec()) > 0 {
		exec = &wire.Exec{}
		if err := wire.Unmarshal(r.GetExec(), exec); err != nil {
			return reply(err)
		}
	}
	return reply(s.service.FollowJob(ctx, job, exec))
}

func (s server) FeedJob(
	ctx context.Context, r *controlpb.FeedJobRequest,
) (*controlpb.FeedJobReply, error) {
	taken, err := s.service.FeedJob(ctx, r.GetId(), r.GetData(), r.GetLast())
	return &controlpb.FeedJobReply{Taken: int64(taken)}, toStatus(err)
}

func (s server) ControlJob(ctx context.Context, r *controlpb.ControlJobRequest) (*empty, error) {
	var control wire.ExecControl
	if err := wire.Unmarshal(r.GetControl(), &control); err != nil {
		return reply(err)
	}
	return reply(s.service.ControlJob(ctx, r.GetId(), control))
}

func (s server) CancelJob(ctx context.Context, r *controlpb.CancelJobRequest) (*empty, error) {
	return reply(s.service.CancelJob(ctx, r.GetId()))
}
