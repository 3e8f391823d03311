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

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/near"
)

const serverName = "mirage"

// Server is how a client is to start Mirage.
type Server struct {
	// Command is absolute, since desktop applications do not get the shell's PATH.
	Command string
	Args    []string
	// Env holds KEY=VALUE pairs.
	Env []string
}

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
		{"gemini-cli", filepath.Join(home, ".gemini", "settings.json"), "mcpServers", false},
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
	return Client{}, errdefs.New(errdefs.NotFound, "%.80q is not a known client", name).
		WithHint("%sThe clients are %s.", near.Suggest(name, Names()), strings.Join(Names(), ", "))
}

// Snippet returns the settings that a file with nothing else in it would get.
func (c Client) Snippet(server Server) ([]byte, error) { return c.merge(nil, server) }

// Install adds or updates Mirage's entry, and reports whether the file changed.
func (c Client) Install(server Server) (changed bool, err error) {
	if !filepath.IsAbs(c.File) {
		return false, errdefs.New(errdefs.InvalidArgument, "cannot tell where %s keeps its settings", c.Name).WithHint("Set HOME, or give --file.")
	}
	path, mode := c.File, fs.FileMode(0o600)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // People link their settings from a repository of dotfiles.
	}
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	text := bytes.TrimPrefix(before, []byte("\ufeff"))
	merged, err := c.merge(text, server)
	if err != nil {
		return false, errdefs.New(errdefs.InvalidArgument, "%s was left as it is: %w", path, err).
			WithHint("Mend the file, or add by hand what `mirage mcp install %s --print` shows.", c.Name)
	}
	if bytes.Equal(merged, text) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	return true, hostfs.Replace(path, mode, func(file *os.File) error {
		_, err := file.Write(slices.Concat(before[:len(before)-len(text)], merged))
		return err
	})
}

// setting is one value and the path of keys that leads to it.
type setting struct {
	path   []string
	words  []string
	isList bool
}

// merge sets each value by itself, so that what the user added to the entry stays.
func (c Client) merge(text []byte, server Server) (_ []byte, err error) {
	var settings []setting
	add := func(words []string, isList bool, keys ...string) {
		settings = append(settings, setting{append([]string{c.table, serverName}, keys...), words, isList})
	}
	if c.typed {
		add([]string{"stdio"}, false, "type")
	}
	add([]string{server.Command}, false, "command")
	add(server.Args, true, "args")
	for _, pair := range server.Env {
		name, value, _ := strings.Cut(pair, "=")
		add([]string{value}, false, "env", name)
	}
	set := setJSON
	if c.Name == "codex" {
		set = setTOML
	}
	for _, setting := range settings {
		if text, err = set(text, setting); err != nil {
			return nil, err
		}
	}
	return text, nil
}
