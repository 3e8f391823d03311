package macos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"howett.net/plist"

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

// ThroughAgent reaches a guest that has been prepared.
func ThroughAgent(agent *agentclient.Client) Guest {
	return func(ctx context.Context, command Command) (int, error) {
		exit, err := agent.Exec(ctx, wire.Exec{Argv: command.Argv, User: cmp.Or(command.User, "root")},
			agentclient.Stdio{Stdin: bytes.NewReader(command.Stdin), Stdout: command.Stdout, Stderr: command.Stderr})
		return exit.Code, err
	}
}

// errFailed marks a command that ran, and ended with a status other than 0.
var errFailed = errors.New("failed")

// CommandFailed reports whether err is that of such a command, and not of the way to the guest.
func CommandFailed(err error) bool { return errors.Is(err, errFailed) }

// run returns the output of a command that succeeded.
func (g Guest) run(ctx context.Context, command Command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	stdout, stderr := bounded.Buffer{Limit: maxOutput}, bounded.Buffer{Limit: maxOutput}
	command.Stdout, command.Stderr = &stdout, &stderr
	status, err := g(ctx, command)
	if err != nil {
		return "", fmt.Errorf("%s in the guest: %w", command.Argv[0], err)
	}
	if status != 0 {
		return "", errdefs.New(api.CodeInternal, "%s %w in the guest with status %d: %s", command.Argv[0], errFailed, status, wire.Printable(stderr.Text()))
	}
	return stdout.Text(), nil
}

// root is run for a command of root's that takes no input.
func (g Guest) root(ctx context.Context, argv ...string) (string, error) {
	return g.run(ctx, Command{Argv: argv})
}

// write replaces a file in one step, so a running program can be updated too.
func (g Guest) write(ctx context.Context, f file) error {
	const script = `umask 022 && mkdir -p "${1%/*}" && umask 077 && cat >"$1.new" && chmod "$2" "$1.new" && mv -f "$1.new" "$1"`
	_, err := g.run(ctx, Command{Argv: []string{"sh", "-c", script, "sh", f.path, fmt.Sprintf("%o", uint32(f.mode))}, Stdin: f.content})
	return err
}

// preferences is a property list, whose values may be of any type.
type preferences = map[string]any

// domain names one set of preferences.
type domain struct {
	// user is root when empty.
	user string
	// name is an identifier, or the path of a file without its ".plist".
	name string
	// currentHost picks the set that holds only on this hardware.
	currentHost bool
}

// defaults returns the command that exports or imports the domain.
func (d domain) defaults(verb string, stdin []byte) Command {
	argv := []string{"defaults"}
	if d.currentHost {
		argv = append(argv, "-currentHost")
	}
	return Command{User: d.user, Argv: append(argv, verb, d.name, "-"), Stdin: stdin}
}

// editPreferences goes through the defaults command, because macOS caches
// preferences and may ignore a file that changes behind its back.
func (g Guest) editPreferences(ctx context.Context, domain domain, edit func(preferences)) error {
	exported, err := g.run(ctx, domain.defaults("export", nil))
	if err != nil {
		return err
	}
	values := preferences{}
	// Only XML, whose nesting the size bounds, is taken from a guest.
	if exported != "" && !strings.HasPrefix(exported, "<?xml") {
		return errdefs.New(api.CodeCorrupt, "the guest's preferences %s are not an XML property list", domain.name)
	}
	if _, err := plist.Unmarshal([]byte(exported), &values); err != nil {
		return errdefs.New(api.CodeCorrupt, "the guest's preferences %s: %s", domain.name, wire.Printable(err.Error()))
	}
	edit(values)
	edited, err := plist.Marshal(values, plist.XMLFormat)
	if err != nil {
		return err
	}
	_, err = g.run(ctx, domain.defaults("import", edited))
	return err
}
