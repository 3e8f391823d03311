package mcpinstall

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Client is a program that can use MCP servers.
type Client struct {
	Name string
	// File holds its settings for the current user.
	File string
	// serversKey is the key under which it lists servers.
	serversKey string
	// needsType says that an entry has to name its transport.
	needsType bool
}

// Clients lists the known clients.
func Clients() []Client {
	// Both fail only without HOME, and then Install refuses the relative path.
	home, _ := os.UserHomeDir()
	apps, _ := os.UserConfigDir()
	claudeHome := cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), home)
	codexHome := cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex"))
	geminiHome := cmp.Or(os.Getenv("GEMINI_CLI_HOME"), home)
	return []Client{
		{
			Name:       "claude-code",
			File:       filepath.Join(claudeHome, ".claude.json"),
			serversKey: "mcpServers",
			needsType:  true,
		},
		{
			Name:       "claude-desktop",
			File:       filepath.Join(apps, "Claude", "claude_desktop_config.json"),
			serversKey: "mcpServers",
		},
		{
			Name:       "codex",
			File:       filepath.Join(codexHome, "config.toml"),
			serversKey: "mcp_servers",
		},
		{
			Name:       "cursor",
			File:       filepath.Join(home, ".cursor", "mcp.json"),
			serversKey: "mcpServers",
		},
		{
			Name:       "gemini-cli",
			File:       filepath.Join(geminiHome, ".gemini", "settings.json"),
			serversKey: "mcpServers",
		},
		{
			Name:       "vscode",
			File:       filepath.Join(apps, "Code", "User", "mcp.json"),
			serversKey: "servers",
			needsType:  true,
		},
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
	simplify := strings.NewReplacer("-", "", "_", "", " ", "", "cli", "").Replace
	for _, client := range Clients() {
		if simplify(client.Name) == simplify(strings.ToLower(name)) {
			return client, nil
		}
	}
	return Client{}, errdefs.New(api.CodeNotFound, "%.80q is not a known client", name).
		WithHint("%sThe clients are %s.", suggest.Name(name, Names()), strings.Join(Names(), ", "))
}

func (c Client) usesTOML() bool { return c.Name == "codex" }
