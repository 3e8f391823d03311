package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"os/exec"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/bounded"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// This file asks the profile's policy command, a program of the user's, about a call that the
// rules allow. The command can refuse the call or have a person asked. It can allow no more.

const (
	commandTimeout = 10 * time.Second
	maxAnswerSize  = 64 << 10
)

// question is what the external command reads on its standard input.
type question struct {
	Format  int             `json:"format"`
	Caller  string          `json:"caller"`
	Profile string          `json:"profile"`
	Op      string          `json:"op"`
	Effect  op.Effect       `json:"effect"`
	Args    json.RawMessage `json:"args"`
	Needs   op.Needs        `json:"needs"`
}

// answer is what it prints.
type answer struct {
	Decision string `json:"decision"`
	Reason   string `json:"reason"`
}

// askCommand asks the profile's command, if it has one, about a call and about each command
// that the call leads to. The strictest answer counts.
func (p Profile) askCommand(ctx context.Context, dir string, intent op.Intent) (verdict, error) {
	if len(p.Command) == 0 {
		return allow, nil
	}
	asked := question{
		Format:  1,
		Caller:  intent.Client.Name,
		Profile: intent.Client.Profile,
		Op:      intent.Op.Name,
		Effect:  intent.Op.Effect,
		Args:    intent.Args,
		Needs:   intent.Needs,
	}
	strictest, err := p.askOnce(ctx, dir, asked)
	if err != nil {
		return deny, err
	}
	names := intent.Needs.VMs
	if intent.Needs.NamesNewVMs() {
		names = intent.Needs.Creates
	}
	for _, name := range names {
		for _, command := range intent.Needs.Commands {
			asked.Op = command.Op
			asked.Effect = p.factsOf(command.Op).Effect
			asked.Args = op.Encode(api.ExecArgs{Name: name, CommandArgs: command.Args})
			asked.Needs = op.Needs{VMs: []string{name}, Config: intent.Needs.Config}
			answered, err := p.askOnce(ctx, dir, asked)
			if err != nil {
				return deny, err
			}
			strictest = max(strictest, answered)
		}
	}
	return strictest, nil
}

// askOnce takes anything but a clear answer for a refusal.
func (p Profile) askOnce(ctx context.Context, dir string, asked question) (verdict, error) {
	reply, err := runCommand(ctx, p.Command, dir, asked)
	if err != nil {
		return deny, p.refuse("has a policy command that gave no answer: %v", err).
			WithHint("A person has to mend %s.", p.Command[0])
	}
	switch reply.Decision {
	case "allow":
		return allow, nil
	case "ask":
		return ask, nil
	default:
		return deny, p.refuse("has a policy command that answered %.20q: %.500s", reply.Decision, reply.Reason)
	}
}

func runCommand(ctx context.Context, argv []string, dir string, asked question) (reply answer, err error) {
	input, err := json.Marshal(asked)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	output := &bounded.Buffer{Limit: maxAnswerSize}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir // the server's own folder may be one that the caller can write
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stdout = output
	// With a process group of its own, the time-out ends the command's children too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		return reply, err
	}
	err = json.Unmarshal(output.Bytes(), &reply)
	return reply, err
}
