package process

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func (s *service) list(ctx context.Context, sandbox envd.Sandbox, _ *envd.Empty) (*listReply, error) {
	running, err := s.running(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	var reply listReply
	for _, p := range running {
		reply.Processes = append(reply.Processes, p.info)
	}
	return &reply, nil
}

// running returns a sandbox's processes, oldest first. The jobs say which there are.
func (s *service) running(ctx context.Context, sandbox envd.Sandbox) ([]*process, error) {
	args := api.JobListArgs{Running: true, Paging: api.Everything()}
	listed, err := call(ctx, sandbox, op.Streams{}, api.JobList, args)
	if err != nil {
		return nil, err
	}
	var running []*process
	for _, job := range slices.Backward(listed.Jobs) {
		if job.Name != sandbox.VM || job.PID == 0 {
			continue
		}
		p := s.started.find(sandbox.VM, selector{PID: job.PID})
		if p == nil || p.job != job.Job {
			info := processInfo{PID: job.PID, Config: configOf(job.Command)}
			p = &process{vm: sandbox.VM, job: job.Job, isTerminal: job.TTY, info: info}
		}
		running = append(running, p)
	}
	return running, nil
}

// configOf makes what it can of a job's record, which has the start of the command's words
// with spaces between them.
func configOf(command string) config {
	words, line, hasLine := strings.Cut(command, " -c ")
	argv := strings.Split(words, " ")
	if hasLine {
		argv = append(argv, "-c", line)
	}
	return config{Cmd: argv[0], Args: argv[1:]}
}

// withProcess calls act on a running process. For one that this server has started, that usually
// needs no call besides those of act.
func (s *service) withProcess(
	ctx context.Context, sandbox envd.Sandbox, wanted selector, act func(*process) error,
) error {
	remembered := s.started.find(sandbox.VM, wanted)
	var firstErr error
	if remembered != nil {
		firstErr = act(remembered)
		mayHaveEnded := errdefs.Is(firstErr, api.CodeWrongState) || errdefs.Is(firstErr, api.CodeNotFound)
		if !mayHaveEnded {
			return firstErr
		}
	}
	running, err := s.running(ctx, sandbox)
	if err != nil {
		return err
	}
	if slices.Contains(running, remembered) {
		return firstErr
	}
	// Another process may have its pid by now, as after a reboot.
	s.started.remove(remembered)
	i := slices.IndexFunc(running, wanted.matches)
	if i < 0 {
		return notFound(wanted)
	}
	return act(running[i])
}

func (s selector) matches(p *process) bool {
	if s.Tag != "" {
		return p.info.Tag == s.Tag
	}
	return p.info.PID == s.PID
}

func notFound(wanted selector) error {
	const hint = "It may have ended. See those that run with commands.list."
	if wanted.Tag != "" {
		return errdefs.New(api.CodeNotFound, "there is no process with the tag %.80q", wanted.Tag).WithHint(hint)
	}
	return errdefs.New(api.CodeNotFound, "there is no process with the pid %d", wanted.PID).WithHint(hint)
}
