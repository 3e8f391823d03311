package macos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/bounded"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	commandTimeout = 3 * time.Minute
	maxOutput      = 1 << 20
)

// Command is a program to run in a guest.
type Command struct {
	// User is root when empty.
	User           string
	Argv           []string
	Stdin          []byte
	Stdout, Stderr io.Writer
}

// Guest runs a command in a started macOS, and returns its exit status.
type Guest func(context.Context, Command) (status int, err error)

// ThroughAgent returns a Guest whose commands are run by its agent.
func ThroughAgent(agent *agentclient.Client) Guest {
	return func(ctx context.Context, command Command) (int, error) {
		request := wire.Exec{Argv: command.Argv, User: cmp.Or(command.User, "root")}
		exit, err := agent.Exec(ctx, request, agentclient.Stdio{
			Stdin:  bytes.NewReader(command.Stdin),
			Stdout: command.Stdout,
			Stderr: command.Stderr,
		})
		return exit.Code, err
	}
}

// errCommandFailed marks a command that ran, and ended with a status other than 0.
var errCommandFailed = errors.New("failed")

// CommandFailed reports whether a command ran in the guest and failed. It is false when the
// guest could not be reached.
func CommandFailed(err error) bool { return errors.Is(err, errCommandFailed) }

// run returns the output of a command that succeeded.
func (g Guest) run(ctx context.Context, command Command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	stdout := bounded.Buffer{Limit: maxOutput}
	stderr := bounded.Buffer{Limit: maxOutput}
	command.Stdout = &stdout
	command.Stderr = &stderr
	status, err := g(ctx, command)
	if err != nil {
		return "", fmt.Errorf("%s in the guest: %w", command.Argv[0], err)
	}
	if status != 0 {
		return "", errdefs.New(api.CodeInternal, "%s %w in the guest with status %d: %s",
			command.Argv[0], errCommandFailed, status, wire.Printable(stderr.Text()))
	}
	return stdout.Text(), nil
}

// runAsRoot is run for a command of root's that takes no input.
func (g Guest) runAsRoot(ctx context.Context, argv ...string) (string, error) {
	return g.run(ctx, Command{Argv: argv})
}

// write replaces a file in one step, so a running program can be updated too.
func (g Guest) write(ctx context.Context, f file) error {
	const script = `umask 022 && mkdir -p "${1%/*}" && ` +
		`umask 077 && cat >"$1.new" && chmod "$2" "$1.new" && mv -f "$1.new" "$1"`
	mode := fmt.Sprintf("%o", uint32(f.mode))
	_, err := g.run(ctx, Command{
		Argv:  []string{"sh", "-c", script, "sh", f.path, mode},
		Stdin: f.content,
	})
	return err
}
