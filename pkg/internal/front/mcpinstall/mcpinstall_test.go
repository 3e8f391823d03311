package mcpinstall

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tailscale/hujson"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

var server = Server{Command: `/opt/my "tools"/mirage`}

func clientWith(t *testing.T, name, text string) Client {
	t.Helper()
	client, err := Find(name)
	if err != nil {
		t.Fatal(err)
	}
	client.File = filepath.Join(t.TempDir(), "settings")
	if err := os.WriteFile(client.File, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return client
}

func TestInstallKeepsTheRest(t *testing.T) {
	const command = `"/opt/my \"tools\"/mirage"`
	for _, test := range []struct{ client, before, after string }{
		{
			"Claude Desktop",
			"",
			"{\n  \"mcpServers\": {\n    \"mirage\": {\n" +
				"      \"command\": " + command + ",\n      \"args\": [\"mcp\"]\n    }\n  }\n}\n",
		},
		{
			"VS Code",
			"// mine\n{\n\t\"servers\": {\n\t\t\"a\": {} // first\n\t},\n}\n",
			"// mine\n{\n\t\"servers\": {\n\t\t\"a\": {}, // first\n" +
				"\t\t\"mirage\": {\n\t\t\t\"type\": \"stdio\",\n" +
				"\t\t\t\"command\": " + command + ",\n\t\t\t\"args\": [\"mcp\"]\n\t\t}\n\t},\n}\n",
		},
		{
			"gemini",
			"\ufeff" + `{"n": 1.0e3, "mcpServers": {"mirage": ` +
				`{"command": "old", /* mine */ "trust": true, "args": []}}}`,
			"\ufeff" + `{"n": 1.0e3, "mcpServers": {"mirage": ` +
				`{"command": ` + command + `, /* mine */ "trust": true, "args": ["mcp"]}}}`,
		},
		{
			"codex",
			"model = 'x' # mine\n\n[[skills]]\npath = 'a'\n",
			"model = 'x' # mine\n\n[[skills]]\npath = 'a'\n\n" +
				"[mcp_servers.mirage]\ncommand = " + command + "\nargs = [\"mcp\"]\n",
		},
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			if newline != "\n" && !strings.Contains(test.before, "\n") {
				continue
			}
			client := clientWith(t, test.client, strings.ReplaceAll(test.before, "\n", newline))
			for _, wantChange := range []bool{true, false} {
				if outcome, err := client.Install(server); err != nil || outcome.Changed != wantChange {
					t.Fatalf("%s: changed %t, %v", test.client, outcome.Changed, err)
				}
			}
			if got, _ := os.ReadFile(client.File); string(got) != strings.ReplaceAll(test.after, "\n", newline) {
				t.Errorf("%s: got\n%s\nwant\n%s", test.client, got, test.after)
			}
		}
	}
}

func TestGeminiHomeReplacesTheUsers(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	for value, want := range map[string]string{
		"":           "/home/ann/.gemini/settings.json",
		"/elsewhere": "/elsewhere/.gemini/settings.json",
	} {
		t.Setenv("GEMINI_CLI_HOME", value)
		client, err := Find("gemini-cli")
		if err != nil || client.File != want {
			t.Errorf("got %s (%v), want %s", client.File, err, want)
		}
	}
}

func TestInstallKeepsUTF16(t *testing.T) {
	client := clientWith(t, "cursor", string(textfile.UTF16LE.Encode([]byte(`{"mine": "é"}`))))
	if _, err := client.Install(server); err != nil {
		t.Fatal(err)
	}
	file, _ := os.ReadFile(client.File)
	text := string(textfile.Decode(file))
	if textfile.EncodingOf(file) != textfile.UTF16LE ||
		!strings.Contains(text, `"é"`) ||
		!strings.Contains(text, `"mirage"`) {
		t.Errorf("got %q", file)
	}
}

func TestBrokenFileIsLeftAlone(t *testing.T) {
	for name, text := range map[string]string{
		"cursor":      `{"mcpServers": [`,
		"claude-code": `{"mcpServers": []}`,
		"codex":       "mcp_servers = { a = 1 }",
	} {
		client := clientWith(t, name, text)
		_, err := client.Install(server)
		if got, _ := os.ReadFile(client.File); !errdefs.Is(err, api.CodeInvalidArgument) || string(got) != text {
			t.Errorf("%s: %v, and the file is now %s", name, err, got)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	brackets := strings.Repeat("[", 2*maxNesting)
	for text, allowed := range map[string]bool{
		`{"a":` + strings.Repeat("[", 8<<20):                                  false,
		`{/* " */ "a":` + brackets + strings.Repeat("]", len(brackets)) + "}": false,
		`{"a":"\"` + brackets + `"}`:                                          true,
		"{// " + brackets + "\n/*/" + brackets + "*/}":                        true,
	} {
		if _, err := clientWith(t, "cursor", text).Install(server); (err == nil) != allowed {
			t.Errorf("%.20s: %.200v", text, err)
		}
	}
}

func FuzzSetJSON(f *testing.F) {
	for _, text := range []string{`{}`, "{ // a\n}", `{"a":1,}`, `{"a":{"b":2 /* c */ , } }`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		edited, err := setJSON([]byte(text), setting{path: []string{"a", "c"}, words: []string{"x"}})
		if err != nil {
			return
		}
		root, err := hujson.Parse(edited)
		if err != nil || root.Find("/a/c") == nil {
			t.Fatalf("%q became %q: %v", text, edited, err)
		}
	})
}
