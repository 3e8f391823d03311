package mcpinstall

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
)

var readOnly = Server{Command: "/new/mirage", Flags: []Flag{{"profile", "readonly"}}}

// settingsOf returns a file in the client's format whose entry has this command line.
func settingsOf(client Client, line []string) string {
	args := tomledit.List(line[1:]) // JSON spells it alike
	if client.usesTOML() {
		const format = "[mcp_servers.mirage]\ncommand = %q\nargs = %s\ncwd = '/src'\n\n" +
			"[mcp_servers.mirage.env]\nKEY = 'k'\n"
		return fmt.Sprintf(format, line[0], args)
	}
	transport := ""
	if client.needsType {
		transport = `"type": "stdio", `
	}
	const format = `{%q: {"mirage": {%s"command": %q, "args": %s, "cwd": "/src", "env": {"KEY": "k"}}}}`
	return fmt.Sprintf(format, client.serversKey, transport, line[0], args)
}

func install(t *testing.T, client Client, server Server) (Outcome, string, error) {
	t.Helper()
	outcome, installErr := client.Install(server)
	text, err := os.ReadFile(client.File)
	if err != nil {
		t.Fatal(err)
	}
	return outcome, string(text), installErr
}

func TestAnEntryKeepsWhatIsNotGivenAnew(t *testing.T) {
	plain := Server{Command: "/new/mirage"}
	for _, test := range []struct {
		server              Server
		before, after, kept string
	}{
		{
			plain,
			"/old/mirage mcp --profile sandbox --toolsets=vm",
			"/new/mirage mcp --profile sandbox --toolsets=vm",
			"--profile sandbox; --toolsets=vm; ",
		},
		{plain, "mirage -q mcp --on big", "/new/mirage -q mcp --on big", "-q; --on big; "},
		{plain, "mirage mcp --profile mcp", "/new/mirage mcp --profile mcp", "--profile mcp; "},
		{plain, "mirage --profile sandbox", "/new/mirage mcp --profile sandbox", "--profile sandbox; "},
		{plain, "/gone/mirage-1.0 mcp --profile sandbox", "/new/mirage mcp --profile sandbox", "--profile sandbox; "},
		{readOnly, "mirage mcp --toolsets vm", "/new/mirage mcp --toolsets vm --profile readonly", "--toolsets vm; "},
		{
			readOnly,
			"mirage mcp --profile a -q --profile=b",
			"/new/mirage mcp --profile readonly -q --profile=readonly",
			"-q; ",
		},
		{readOnly, "mirage mcp --profile", "/new/mirage mcp --profile readonly", ""},

		{
			plain,
			"ssh box mirage mcp --profile a",
			"ssh box mirage mcp --profile a",
			"the command ssh box mirage; --profile a; ",
		},
		{plain, "sh -c script", "sh -c script", "the command sh -c script; "},
		{plain, "${workspaceFolder}/jail", "${workspaceFolder}/jail", "the command ${workspaceFolder}/jail; "},
		{readOnly, "/bin/sh mcp", "/bin/sh mcp --profile readonly", "the command /bin/sh; "},
		{
			readOnly,
			"jail --profile p mirage mcp",
			"jail --profile p mirage mcp --profile readonly",
			"the command jail --profile p mirage; ",
		},
	} {
		for _, client := range Clients() {
			client = clientWith(t, client.Name, settingsOf(client, strings.Fields(test.before)))
			outcome, got, err := install(t, client, test.server)
			if want := settingsOf(client, strings.Fields(test.after)); err != nil || got != want {
				t.Errorf("%s, %s: %v\ngot  %s\nwant %s", client.Name, test.before, err, got, want)
			}
			if kept := strings.Join(outcome.Kept, "; "); kept != test.kept+"cwd; env.KEY" {
				t.Errorf("%s, %s: kept %s", client.Name, test.before, kept)
			}
		}
	}
}

func TestAnUpdateChangesOnlyItsValues(t *testing.T) {
	server := readOnly
	server.Env = []string{"MIRAGE_HOME=/new"}
	// Each file is a pattern, with the profile and the home left open.
	for _, test := range []struct{ client, file string }{
		{"cursor", "\ufeff{\"mcpServers\": {\"mirage\": {\r\n\"command\": \"/new/mirage\",\r\n" +
			"\"env\": {\"MIRAGE_HOME\": %[2]q, \"A\": \"a\"},\r\n" +
			"\"args\": [\r\n\"mcp\", // why\r\n\"--profile\", /* not full */ %[1]q,\r\n]}}}"},
		// Of a repeated key, the last counts.
		{"cursor", `{"mcpServers": {"mirage": {"args": ["mcp"]}, "mirage": {"command": "/new/mirage",
			"args": ["mcp", "--profile", %q], "env": {"MIRAGE_HOME": %q, "A": "a"}}}}`},
		{"codex", "[mcp_servers.\"mirage\"]\ncommand = \"/new/mirage\"\n" +
			"args = [\n 'mcp', # why\n '''--profile''', %q,\n]\nenv = { MIRAGE_HOME = %q, A = 'a' }\n"},
		{"codex", "[mcp_servers]\nmirage = { command = \"/new/mirage\", " +
			"args = ['mcp', '--profile', %q], env.MIRAGE_HOME = %q, env.A = 'a' }\n"},
	} {
		client := clientWith(t, test.client, fmt.Sprintf(test.file, "sandbox", "/old"))
		outcome, got, err := install(t, client, server)
		want := fmt.Sprintf(test.file, "readonly", "/new")
		if err != nil || got != want || !slices.Equal(outcome.Kept, []string{"env.A"}) {
			t.Errorf("kept %q, %v\ngot  %s\nwant %s", outcome.Kept, err, got, want)
		}
	}
}

func TestAnEntryThatCannotBeKeptIsLeftAlone(t *testing.T) {
	for fields, cause := range map[string]string{
		`"url": "https://mirage.test/mcp"`:                          "has a url",
		`"command": "mirage", "args": "mcp --profile sandbox"`:      "not a list of strings",
		`"command": "mirage", "args": ["mcp", 1]`:                   "not a list of strings",
		`"command": ["mirage", "mcp", "--profile", "sandbox"]`:      "not a string",
		`"command": "/bin/mirage mcp --profile sandbox"`:            "--profile cannot be set",
		`"command": "sh", "args": ["-c", "mirage mcp --profile a"]`: "--profile cannot be set",
	} {
		text := `{"mcpServers": {"mirage": {` + fields + `}}}`
		client := clientWith(t, "cursor", text)
		_, got, err := install(t, client, readOnly)
		if !errdefs.Is(err, api.CodeInvalidArgument) || !strings.Contains(err.Error(), cause) || got != text {
			t.Errorf("%s: %v, and the file is now %s", fields, err, got)
		}
		outcome, err := client.Preview(readOnly)
		if err == nil || !strings.Contains(string(outcome.Snippet), `"readonly"`) {
			t.Errorf("%s: the preview is %s, %v", fields, outcome.Snippet, err)
		}
	}
}

// FuzzMerge wants the file to read back as the entry that was meant.
func FuzzMerge(f *testing.F) {
	clients := Clients()
	for i, client := range clients {
		f.Add(uint8(i), settingsOf(client, []string{"mirage", "mcp", "--profile", "sandbox", "-q"}))
	}
	f.Fuzz(func(t *testing.T, index uint8, text string) {
		client := clients[int(index)%len(clients)]
		_, merged, err := client.merge([]byte(text), readOnly)
		if err != nil {
			return
		}
		old, _ := client.readEntry([]byte(text))
		want, _, _ := update(old, readOnly)
		want.others = old.others
		if got, err := client.readEntry(merged); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q became %q, which reads as %+v, %v", text, merged, got, err)
		}
	})
}
