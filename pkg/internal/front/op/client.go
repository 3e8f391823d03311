package op

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Client says who is calling. Only a face fills it in, never an argument.
type Client struct {
	// Name appears in the audit trail.
	Name string `json:"name"`
	// Profile names the permissions that apply. A person at the CLI has none.
	Profile string `json:"profile,omitempty"`
	// Dir is the folder that relative host paths start from.
	Dir string `json:"dir,omitempty"`
	// DirGiven says that a person named Dir for this caller, and that it is not merely
	// where a server was started.
	DirGiven bool `json:"dir_given,omitempty"`
	// Program is what an MCP client calls itself. No decision depends on it.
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

// IsPerson reports whether the caller is a person at the CLI. Any other is an agent.
func (c Client) IsPerson() bool { return c.Profile == "" }

// Owner is the mark that this caller's VMs and jobs bear. It is empty for a person.
func (c Client) Owner() string {
	if c.IsPerson() {
		return ""
	}
	return c.Name + " as " + c.Profile
}

// Maker is what this caller's VMs say of who made them.
func (c Client) Maker() store.Maker {
	// A client chooses the name of its program, so that is bounded.
	return store.Maker{Caller: c.Name, Profile: c.Profile, Program: fmt.Sprintf("%.100s", c.Program), Folder: c.Dir}
}

// Resolve makes a host path absolute and free of symbolic links, so that what is
// authorized is what is opened. The path need not exist.
func (c Client) Resolve(path string) (string, error) {
	path, err := c.absolute(path)
	if err != nil {
		return "", err
	}
	return followLinks(path)
}

// absolute looks at no file.
func (c Client) absolute(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	if !filepath.IsAbs(path) {
		if path == "" || c.Dir == "" {
			return "", errdefs.New(api.CodeInvalidArgument, "cannot place the host path %q", path).
				WithHint("Give an absolute path.")
		}
		path = filepath.Join(c.Dir, path)
	}
	return filepath.Clean(path), nil
}

// followLinks is filepath.EvalSymlinks for a path whose last parts may not exist yet. It
// refuses a link to nothing, since writing to it would make a file somewhere else.
func followLinks(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return "", errdefs.New(api.CodeInvalidArgument, "%s leads through a file that is no folder", path).
			WithHint("Check the path.")
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if target, err := os.Readlink(path); err == nil {
		return "", errdefs.New(api.CodeNotFound, "%s is a link to %s, which does not exist", path, target)
	}
	parent, err := followLinks(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}
