// Package process answers the service process.Process of E2B's protocol: commands and terminals.
//
// Each process is a job, and so a background command of vm_exec. It outlives its stream and this
// server, and goes on after a pause. The protocol names it by its pid in the guest.
package process

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	prefix = "/process.Process/"
	// StreamInputPath is that of the one procedure whose request has no end in sight.
	StreamInputPath = prefix + "StreamInput"
)

// Register adds the service's procedures to a server's routes.
func Register(mux *envd.Mux) {
	s := &service{}
	envd.Streaming(mux, prefix+"Start", s.start)
	envd.Streaming(mux, prefix+"Connect", s.connect)
	envd.Unary(mux, prefix+"List", s.list)
	envd.Unary(mux, prefix+"Update", s.update)
	envd.Unary(mux, prefix+"SendInput", s.sendInput)
	envd.Unary(mux, prefix+"SendSignal", s.sendSignal)
	envd.Unary(mux, prefix+"CloseStdin", s.closeStdin)
	envd.ClientStreaming(mux, StreamInputPath, s.streamInput)
}

type service struct{ started table }

// replies is the stream of Start or of Connect.
type replies = connect.ServerStream[streamReply]

// start makes two calls: vm_exec, and job_get to follow the command.
func (s *service) start(
	ctx context.Context, sandbox envd.Sandbox, request *connect.Request[startRequest], to *replies,
) error {
	args, err := execArgs(sandbox, request.Msg, timeoutOf(request.Header()))
	if err != nil {
		return err
	}
	// A caller that is attached gets a terminal as it asks for, and not the plain one of models.
	pending, err := op.Await(ctx, sandbox.Caller, api.VMExec, args)
	if err != nil {
		return err
	}
	started := &process{
		vm:         sandbox.VM,
		job:        pending.Job,
		isTerminal: args.TTY,
		info:       processInfo{Config: request.Msg.Process, Tag: request.Msg.Tag},
	}
	events := newStream(to, request.Header(), sandbox, started)
	defer events.close()
	result, err := events.follow(ctx, 0, func(pid int) {
		started.info.PID = pid
		s.started.add(started)
	})
	if err != nil {
		return err
	}
	s.started.remove(started)
	if result.TimedOut {
		// The client's own deadline is the same, so this only decides a close race.
		return connect.NewError(connect.CodeDeadlineExceeded, errors.New("the command timed out"))
	}
	return events.end(ctx, result)
}

func execArgs(sandbox envd.Sandbox, request *startRequest, timeoutS float64) (api.ExecArgs, error) {
	wanted := request.Process
	if wanted.Cmd == "" {
		return api.ExecArgs{}, errdefs.New(api.CodeInvalidArgument, "no program was given").
			WithHint("Name it in process.cmd.")
	}
	command := api.CommandArgs{
		Argv:       slices.Concat([]string{wanted.Cmd}, wanted.Args),
		Cwd:        sandbox.Resolve(wanted.Cwd),
		User:       sandbox.User,
		TimeoutS:   &timeoutS,
		Background: true,
		// The SDKs ask for bash, whatever the image has.
		ShFallback: wanted.Cmd == "/bin/bash",
	}
	for _, name := range slices.Sorted(maps.Keys(wanted.Envs)) {
		command.Env = append(command.Env, name+"="+wanted.Envs[name])
	}
	if request.PTY != nil {
		command.TTY = true
		command.TerminalSize = request.PTY.size()
	} else {
		command.EOF = request.Stdin != nil && !*request.Stdin
	}
	return api.ExecArgs{Name: sandbox.VM, CommandArgs: command}, nil
}

func (t *terminal) size() api.TerminalSize {
	return api.TerminalSize{Rows: t.Size.Rows, Columns: t.Size.Cols}
}

// timeoutOf returns the seconds after which a command is killed, or zero for never. In this
// protocol the deadline of Start is that of its command, even if the stream has been dropped.
func timeoutOf(header http.Header) float64 {
	const longestS = 365 * 24 * 60 * 60
	milliseconds, _ := strconv.ParseUint(header.Get("Connect-Timeout-Ms"), 10, 64)
	return min(float64(milliseconds)/1000, longestS)
}

// connect sends the output from now on. What a process wrote before is in `mirage job get`.
func (s *service) connect(
	ctx context.Context, sandbox envd.Sandbox, request *connect.Request[processRequest], to *replies,
) error {
	var found *process
	var outputEnd int64
	err := s.withProcess(ctx, sandbox, request.Msg.Process, func(p *process) error {
		lastByte := api.JobGetArgs{Job: p.job, Offset: -1}
		now, err := call(ctx, sandbox, op.Streams{}, api.JobGet, lastByte)
		if err == nil && !now.Running {
			return notFound(request.Msg.Process)
		}
		found = p
		outputEnd = now.NextOffset
		return err
	})
	if err != nil {
		return err
	}
	events := newStream(to, request.Header(), sandbox, found)
	defer events.close()
	result, err := events.follow(ctx, outputEnd, func(int) {})
	if err != nil {
		return err
	}
	s.started.remove(found)
	return events.end(ctx, result)
}

// call makes a call on jobs. It leaves the search for garbage to the calls that start something,
// since that would slow down each key that is typed.
func call[Args, Out any](
	ctx context.Context, sandbox envd.Sandbox, streams op.Streams, operation api.Operation[Args, Out], args Args,
) (Out, error) {
	return op.Invoke(ctx, sandbox.Caller, op.Request{Streams: &streams, AlreadySwept: true}, operation, args)
}
