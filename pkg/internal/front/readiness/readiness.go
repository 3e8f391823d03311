// Package readiness waits until something in a guest works: a port, a URL or a command.
//
// Every check goes through the guest's agent. None opens a socket on the host.
package readiness

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// The pause between two tries grows, so that a slow start is not slowed further.
	firstPause   = 25 * time.Millisecond
	longestPause = 500 * time.Millisecond
	// tryTimeout ends a request or a health check that hangs. It is Docker's default for the latter.
	tryTimeout = 30 * time.Second
	// maxOutput is how much of the end of a command's output explains its failure.
	maxOutput = 512
)

// Guest is the part of agentclient.Client that checks use.
type Guest interface {
	Ping(context.Context) error
	Dial(ctx context.Context, port int) (agentclient.Conn, error)
	Exec(context.Context, wire.Exec, agentclient.Stdio) (wire.Exit, error)
}

// Check is one condition.
type Check struct {
	// Subject is what has to be ready, as in "port 80".
	Subject string
	// UsesGuest says that it reaches the guest's programs, and not only its agent.
	UsesGuest bool
	// Exec is the command that it runs, if it runs one.
	Exec *wire.Exec
	// Try returns why the condition does not hold yet.
	Try func(context.Context, Guest) error
}

// Agent holds once the guest can run commands.
func Agent() Check {
	return Check{Subject: "the agent", Try: func(ctx context.Context, guest Guest) error { return guest.Ping(ctx) }}
}

// Port holds once a TCP port on the guest's loopback takes a connection.
func Port(port int) Check {
	try := func(ctx context.Context, guest Guest) error {
		conn, err := guest.Dial(ctx, port)
		if err == nil {
			_ = conn.Close() // The port has answered, however the connection ends.
		}
		return err
	}
	return Check{Subject: fmt.Sprintf("port %d", port), UsesGuest: true, Try: try}
}

// Command holds once a shell line succeeds.
func Command(line string) Check { return execCheck("the command", wire.Exec{Command: line}) }

// Health is an image's HEALTHCHECK, or Agent if it has none. The check's interval and retries
// say when Docker gives up, which here is for the caller to say.
func Health(container vm.Container) Check {
	health := container.Healthcheck
	if health == nil || len(health.Test) < 2 {
		return Agent()
	}
	exec := wire.Exec{Timeout: cmp.Or(max(health.Timeout, 0), tryTimeout)}
	words := health.Test[1:]
	switch {
	case health.Test[0] == "CMD":
		exec.Argv = words
	case health.Test[0] != "CMD-SHELL":
		return Agent()
	case len(container.Shell) > 0:
		exec.Argv = slices.Concat(container.Shell, words)
	default:
		exec.Command = strings.Join(words, " ")
	}
	return execCheck("the image's HEALTHCHECK", exec)
}

func execCheck(subject string, exec wire.Exec) Check {
	try := func(ctx context.Context, guest Guest) error {
		var output tail
		exit, err := guest.Exec(ctx, exec, agentclient.Stdio{Stdout: &output, Stderr: &output})
		if err != nil || exit.Code == 0 {
			return err
		}
		said := strings.TrimSpace(exit.Reason + " " + vmlog.Plain(string(output)))
		if said == "" {
			return fmt.Errorf("exit status %d", exit.Code)
		}
		return fmt.Errorf("exit status %d: %s", exit.Code, redact.Message(said, 2*maxOutput))
	}
	return Check{Subject: subject, UsesGuest: true, Exec: &exec, Try: try}
}

// tail keeps the last maxOutput bytes that are written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p[max(0, len(p)-maxOutput):]...)
	*t = (*t)[max(0, len(*t)-maxOutput):]
	return len(p), nil
}

// NotReadyError is the end of a wait whose context has ended.
type NotReadyError struct {
	// Last is the failure of the last try that was not cut short. It is nil if there was none.
	Last error
}

func (e *NotReadyError) Error() string {
	if e.Last == nil {
		return "the first try had not ended yet"
	}
	return e.Last.Error()
}

// Await tries until the check holds. After each failure it calls giveUp, whose error ends the wait.
// At the end of ctx the error is a *NotReadyError.
func (c Check) Await(ctx context.Context, guest Guest, giveUp func(failure error) error) error {
	notReady := &NotReadyError{}
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		failure := c.Try(ctx, guest)
		if failure == nil {
			return nil
		}
		if ctx.Err() != nil {
			return notReady
		}
		if err := giveUp(failure); err != nil {
			return err
		}
		notReady.Last = failure
		if sleep.For(ctx, pause) != nil {
			return notReady
		}
	}
}
