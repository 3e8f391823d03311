package process

import (
	"bytes"
	"context"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// This file has the procedures that act on a running process.

func (s *service) update(ctx context.Context, sandbox envd.Sandbox, r *updateRequest) (*envd.Empty, error) {
	return &envd.Empty{}, s.withProcess(ctx, sandbox, r.Process, func(p *process) error {
		if r.PTY == nil {
			return nil
		}
		if !p.isTerminal {
			return errdefs.New(api.CodeInvalidArgument, "process %d has no terminal to resize", p.info.PID).
				WithHint("Start one with pty.create.")
		}
		args := api.JobInputArgs{Job: p.job, TerminalSize: r.PTY.size()}
		_, err := call(ctx, sandbox, op.Streams{}, api.JobInput, args)
		return err
	})
}

func (s *service) sendInput(ctx context.Context, sandbox envd.Sandbox, r *inputRequest) (*envd.Empty, error) {
	data := r.Input.Stdin
	if len(data) == 0 {
		data = r.Input.PTY
	}
	return &envd.Empty{}, s.withProcess(ctx, sandbox, r.Process, func(p *process) error {
		// As a stream, input need not be text.
		input := op.Streams{Stdin: bytes.NewReader(data)}
		_, err := call(ctx, sandbox, input, api.JobInput, api.JobInputArgs{Job: p.job})
		return err
	})
}

// streamInput is sendInput for each piece of a stream, in order. The stream's end closes no input.
func (s *service) streamInput(
	ctx context.Context, sandbox envd.Sandbox, messages *connect.ClientStream[inputMessage],
) (*envd.Empty, error) {
	var to *processRequest
	for messages.Receive() {
		var err error
		switch message := messages.Msg(); {
		case message.Start != nil:
			to = message.Start
			_, err = s.sendInput(ctx, sandbox, &inputRequest{Process: to.Process})
		case message.Data == nil: // It keeps the connection alive.
		case to == nil:
			err = errdefs.New(api.CodeInvalidArgument, "the stream has input before it names a process").
				WithHint("Begin it with a start event.")
		default:
			_, err = s.sendInput(ctx, sandbox, &inputRequest{Process: to.Process, Input: message.Data.Input})
		}
		if err != nil {
			return nil, err
		}
	}
	return &envd.Empty{}, messages.Err()
}

func (s *service) closeStdin(
	ctx context.Context, sandbox envd.Sandbox, r *processRequest,
) (*envd.Empty, error) {
	return &envd.Empty{}, s.withProcess(ctx, sandbox, r.Process, func(p *process) error {
		if p.isTerminal {
			return errdefs.New(api.CodeInvalidArgument, "the input of a terminal cannot be closed").
				WithHint("Send it Ctrl-D, which is the byte 4.")
		}
		_, err := call(ctx, sandbox, op.Streams{}, api.JobInput, api.JobInputArgs{Job: p.job, EOF: true})
		return err
	})
}

func (s *service) sendSignal(
	ctx context.Context, sandbox envd.Sandbox, r *signalRequest,
) (*envd.Empty, error) {
	if r.Signal != sigkill && r.Signal != sigterm {
		return nil, errdefs.New(api.CodeInvalidArgument, "the protocol has no signal %d", r.Signal).
			WithHint("Give SIGNAL_SIGTERM or SIGNAL_SIGKILL.")
	}
	return &envd.Empty{}, s.withProcess(ctx, sandbox, r.Process, func(p *process) error {
		if r.Signal == sigterm {
			p.gotSIGTERM.Store(true)
			_, err := call(ctx, sandbox, op.Streams{}, api.JobInput, api.JobInputArgs{Job: p.job, Signal: "TERM"})
			return err
		}
		// Unlike a signal, a cancel returns only when the process has gone.
		ended, err := call(ctx, sandbox, op.Streams{}, api.JobCancel, api.JobCancelArgs{Job: p.job})
		if err != nil {
			return err
		}
		if ended.State == api.JobFinished || ended.State == api.JobFailed {
			return notFound(r.Process)
		}
		s.started.remove(p)
		return nil
	})
}
