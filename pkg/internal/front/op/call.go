package op

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Caller runs operations: in this process, in a worker, or on another host.
type Caller interface {
	Call(ctx context.Context, req Request) (Result, error)
}

// Request is one call of an operation.
type Request struct {
	Op     string          `json:"op"`
	Args   json.RawMessage `json:"args,omitempty"`
	Client Client          `json:"client"`
	// Host chooses a host of a fleet, and Ticket is the room booked for the call there.
	Host   string          `json:"-"`
	Ticket json.RawMessage `json:"-"`
	// Streams is nil unless a person's terminal or pipes are attached.
	Streams *Streams `json:"-"`
}

// Client says who is calling. Only a face fills it in, never an argument.
type Client struct {
	// Name appears in the audit trail.
	Name string `json:"name"`
	// Profile names the permissions that apply. A person at the CLI has none.
	Profile string `json:"profile,omitempty"`
	// Dir is the folder that relative host paths start from.
	Dir string `json:"dir,omitempty"`
	// Program is what an MCP client calls itself. Nothing rests on it.
	Program string `json:"program,omitempty"`
	// Token is zero for a caller that needs none.
	Token Token `json:"token,omitzero"`
}

// Token identifies the bearer token of a call, so that what outlives the call can
// still end with it.
type Token struct {
	SHA256 string `json:"sha256"`
	// Expires is in Unix seconds, and zero for a static token.
	Expires int64 `json:"expires,omitempty"`
	// Settings is a hash of the settings that accepted a JWT.
	Settings string `json:"settings,omitempty"`
}

// Owner is the mark that this caller's VMs and jobs bear. It is empty for a
// person at the CLI.
func (c Client) Owner() string {
	if c.Profile == "" {
		return ""
	}
	return c.Name + " as " + c.Profile
}

// Streams connects a command to its caller while it runs.
type Streams struct {
	// Stdin is nil when the command gets no input.
	Stdin io.Reader
	// Stdout and Stderr are nil when the output is wanted in the result.
	Stdout, Stderr io.Writer
	// Events is nil when there will be none.
	Events <-chan Event
	// Size is the size of the caller's terminal, if it has one.
	Size Event
	// Begins, if set, is called when the command is about to take Events, and
	// before the call returns.
	Begins func()
}

// Event is a terminal's new size, or a signal for the command.
type Event struct {
	Rows    int    `json:"rows,omitempty"`
	Columns int    `json:"columns,omitempty"`
	Signal  string `json:"signal,omitempty"`
}

// Call is what a handler knows besides its input.
type Call[H any] struct {
	Host    H
	Client  Client
	Streams *Streams
	// Scope is set before Resolve.
	Scope Scope
	// Grant is set once the call is authorized.
	Grant Grant
	// Pins carries from Resolve to Run what each name stood for.
	Pins Pins
}

// ResolvePath makes a host path absolute and free of symbolic links, so that
// what is authorized is what is opened. The path need not exist.
func (c *Call[H]) ResolvePath(path *string) error {
	if err := c.Client.CheckHostPath(*path); err != nil {
		return err
	}
	resolved, err := c.Client.Resolve(*path)
	if err == nil {
		*path = resolved
	}
	return err
}

// Resolve returns a host path of this caller in the form that ResolvePath gives.
func (c Client) Resolve(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	if !filepath.IsAbs(path) {
		if path == "" || c.Dir == "" {
			return "", errdefs.New(api.CodeInvalidArgument, "cannot place the host path %q", path).WithHint("Give an absolute path.")
		}
		path = filepath.Join(c.Dir, path)
	}
	return followLinks(filepath.Clean(path))
}

func followLinks(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if target, err := os.Readlink(path); err == nil {
		return "", errdefs.New(api.CodeNotFound, "%s is a link to %s, which does not exist", path, target)
	}
	parent, err := followLinks(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}
