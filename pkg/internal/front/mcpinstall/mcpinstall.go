// Package mcpinstall registers Mirage in the settings of an MCP client, and leaves
// the rest of that file as it was, comments included.
package mcpinstall

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
	"github.com/mirage/mirage/pkg/internal/suggest"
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

// Client is a program that can use MCP servers.
type Client struct {
	Name string
	// File holds its settings for the current user.
	File string
	// table is the key under which it lists servers.
	table string
	// typed says that an entry has to name its transport.
	typed bool
}

// Clients lists the known clients.
func Clients() []Client {
	// Both fail only without HOME, and then Install refuses the relative path.
	home, _ := os.UserHomeDir()
	apps, _ := os.UserConfigDir()
	return []Client{
		{"claude-code", filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home), ".claude.json"), "mcpServers", true},
		{"claude-desktop", filepath.Join(apps, "Claude", "claude_desktop_config.json"), "mcpServers", false},
		{"codex", filepath.Join(cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")), "config.toml"), "mcp_servers", false},
		{"cursor", filepath.Join(home, ".cursor", "mcp.json"), "mcpServers", false},
		{"gemini-cli", filepath.Join(cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home), ".gemini", "settings.json"), "mcpServers", false},
		{"vscode", filepath.Join(apps, "Code", "User", "mcp.json"), "servers", true},
	}
}

// Names lists the names of the known clients.
func Names() []string {
	var names []string
	for _, client := range Clients() {
		names = append(names, client.Name)
	}
	return names
}

// Find returns a client by its name, however that is spaced or capitalised.
func Find(name string) (Client, error) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "", "cli", "").Replace
	clients := Clients()
	if i := slices.IndexFunc(clients, func(c Client) bool { return plain(c.Name) == plain(strings.ToLower(name)) }); i >= 0 {
		return clients[i], nil
	}
	return Client{}, errdefs.New(api.CodeNotFound, "%.80q is not a known client", name).
		WithHint("%sThe clients are %s.", suggest.Name(name, Names()), strings.Join(Names(), ", "))
}

func (c Client) usesTOML() bool { return c.Name == "codex" }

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
	path, mode := c.File, fs.FileMode(0o600)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // People link their settings from a repository of dotfiles.
	}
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
	before, err := textfile.ReadRaw(c.File, maxFileSize)
	if errdefs.Is(err, api.CodeLimitExceeded) {
		return Outcome{}, nil, errdefs.From(err).
			WithHint("It was left as it is. `mirage mcp install %s --print` shows an entry to add by hand.", c.Name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, nil, err
	}
	text := textfile.Decode(before)
	outcome, merged, err := c.merge(text, server)
	if err != nil {
		return Outcome{}, nil, errdefs.New(api.CodeInvalidArgument, "%s was left as it is: %w", c.File, err).
			WithHint("Edit the file by hand. `mirage mcp install %s --print` shows an entry for it.", c.Name)
	}
	if bytes.Equal(merged, text) {
		return outcome, nil, nil
	}
	return outcome, textfile.EncodingOf(before).Encode(merged), nil
}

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
	return Outcome{Snippet: snippet, Kept: kept}, text, err
}

// setting is one value and the path of keys that leads to it.
type setting struct {
	path   []string
	words  []string
	isList bool
}

// write sets each value by itself, so that what the user added to the entry stays.
func (c Client) write(text []byte, e entry, env []string) (_ []byte, err error) {
	var settings []setting
	add := func(words []string, isList bool, keys ...string) {
		settings = append(settings, setting{append([]string{c.table, serverName}, keys...), words, isList})
	}
	if c.typed {
		add([]string{"stdio"}, false, "type")
	}
	add([]string{e.command}, false, "command")
	if len(e.args) > 0 {
		add(e.args, true, "args")
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		add([]string{value}, false, "env", name)
	}
	set := setJSON
	if c.usesTOML() {
		set = setTOML
	}
	for _, setting := range settings {
		if text, err = set(text, setting); err != nil {
			return nil, err
		}
	}
	return text, nil
}
