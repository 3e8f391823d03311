// Package mcpinstall registers Mirage in the settings of an MCP client, and leaves
// the rest of that file as it was, comments included.
package mcpinstall

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const serverName = "mirage"

// Server is how a client is to start Mirage.
type Server struct {
	// Command is absolute, since desktop applications do not get the shell's PATH.
	Command string
	// Flags are those of `mirage mcp` that are given anew.
	Flags []Flag
	// Env holds KEY=VALUE pairs.
	Env []string
}

// Flag is a long flag, named without its dashes.
type Flag struct{ Name, Value string }

// Outcome is what an installation does.
type Outcome struct {
	// Snippet is the command, its arguments and the given variables, as a file
	// with nothing else in it would hold them.
	Snippet []byte
	// Kept names what stays of an earlier entry, such as "--profile sandbox" or
	// "cwd". It has the names of variables, and not their values.
	Kept []string
	// Changed says that the file was written.
	Changed bool
}

// Preview is Install without the change. For a file that cannot be updated it
// returns both the reason and a new entry, which a person can add by hand.
func (c Client) Preview(server Server) (Outcome, error) {
	outcome, _, err := c.plan(server)
	if err != nil {
		outcome, _, _ = c.merge(nil, server) // an empty file cannot fail
	}
	return outcome, err
}

// Install adds or updates Mirage's entry.
func (c Client) Install(server Server) (Outcome, error) {
	outcome, text, err := c.plan(server)
	if err != nil || text == nil {
		return outcome, err
	}
	path := c.File
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // People link their settings from a repository of dotfiles.
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return Outcome{}, err
	}
	outcome.Changed = true
	return outcome, partialfile.Replace(path, mode, func(file *os.File) error {
		_, err := file.Write(text)
		return err
	})
}

// maxFileSize leaves room for the history that some clients keep among their settings.
const maxFileSize = 32 << 20

// plan returns the file's new content, or nil if it needs no change.
func (c Client) plan(server Server) (Outcome, []byte, error) {
	if !filepath.IsAbs(c.File) {
		return Outcome{}, nil, errdefs.New(api.CodeInvalidArgument, "cannot tell where %s keeps its settings", c.Name).
			WithHint("Set HOME, or give --file.")
	}
	text, encoding, err := textfile.ReadForEditing(c.File, maxFileSize)
	if errdefs.Is(err, api.CodeLimitExceeded) {
		return Outcome{}, nil, errdefs.From(err).
			WithHint("It was left as it is. `mirage mcp install %s --print` shows an entry to add by hand.", c.Name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, nil, err
	}
	outcome, merged, err := c.merge(text, server)
	if err != nil {
		return Outcome{}, nil, errdefs.New(api.CodeInvalidArgument, "%s was left as it is: %w", c.File, err).
			WithHint("Edit the file by hand. `mirage mcp install %s --print` shows an entry for it.", c.Name)
	}
	if bytes.Equal(merged, text) {
		return outcome, nil, nil
	}
	return outcome, encoding.Encode(merged), nil
}

// merge returns the text of the client's settings with Mirage's entry added or updated.
func (c Client) merge(text []byte, server Server) (Outcome, []byte, error) {
	old, err := c.readEntry(text)
	if err != nil {
		return Outcome{}, nil, err
	}
	updated, kept, err := update(old, server)
	if err != nil {
		return Outcome{}, nil, err
	}
	snippet, err := c.write(nil, updated, server.Env)
	if err != nil {
		return Outcome{}, nil, err
	}
	text, err = c.write(text, updated, server.Env)
	if err != nil {
		return Outcome{}, nil, err
	}
	return Outcome{Snippet: snippet, Kept: kept}, text, nil
}

// setting is one value and the path of keys that leads to it.
type setting struct {
	path   []string
	words  []string
	isList bool
}

// write sets each value by itself, so that what the user added to the entry stays.
func (c Client) write(text []byte, e entry, env []string) ([]byte, error) {
	set := setJSON
	if c.usesTOML() {
		set = setTOML
	}
	for _, setting := range c.settingsOf(e, env) {
		var err error
		text, err = set(text, setting)
		if err != nil {
			return nil, err
		}
	}
	return text, nil
}

// settingsOf lists the values that make up an entry.
func (c Client) settingsOf(e entry, env []string) []setting {
	path := func(keys ...string) []string {
		return append([]string{c.serversKey, serverName}, keys...)
	}
	var settings []setting
	if c.needsType {
		settings = append(settings, setting{path: path("type"), words: []string{"stdio"}})
	}
	settings = append(settings, setting{path: path("command"), words: []string{e.command}})
	if len(e.args) > 0 {
		settings = append(settings, setting{path: path("args"), words: e.args, isList: true})
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		settings = append(settings, setting{path: path("env", name), words: []string{value}})
	}
	return settings
}
