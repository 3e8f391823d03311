package mcp

import (
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/mirage/mirage/tests/rig"
)

// The 2.x client is pinned to revision 2026-07-28, and the 1.x one speaks 2025-11-25.
var generations = []string{"1.x", "2.x"}

// node runs a script of this folder in an empty one, and returns all that it printed.
func node(t *testing.T, home *rig.Home, env []string, script string, args ...string) string {
	t.Helper()
	here := filepath.Join(rig.Checkout(), "tests", "mcp")
	if _, err := os.Stat(filepath.Join(here, "node_modules")); err != nil {
		t.Fatalf("%v: run `make setup` first", err)
	}
	// Set-up puts a Node of its own there when the system's is too old.
	program, err := exec.LookPath(filepath.Join(rig.Checkout(), ".cache/tools/bin/node"))
	if err != nil {
		program = "node"
	}
	words := []string{"--import", filepath.Join(here, "clients/node20.js"), filepath.Join(here, script)}
	cmd := exec.CommandContext(t.Context(), program, append(words, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(home.Environ(), env...)
	cmd.Env = append(cmd.Env, "MIRAGE="+rig.Bin(t, "mirage"), "HOME="+t.TempDir())
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, output)
	}
	return string(output)
}

// serveHTTP starts a server with no token in its settings, and returns the one that it makes.
func serveHTTP(t *testing.T, home *rig.Home) (address, token string) {
	t.Helper()
	return serveHTTPIn(t, home, t.TempDir())
}

func serveHTTPIn(t *testing.T, home *rig.Home, dir string) (address, token string) {
	t.Helper()
	address = home.In(t).ServeIn(dir, "mcp", "--http", "0", "--toolsets", "all")
	stored, err := os.ReadFile(home.Path("mcp-token"))
	rig.Must(t, err)
	return address, strings.TrimSpace(string(stored))
}

func TestOfficialClientsValidateEveryTool(t *testing.T) {
	for _, generation := range generations {
		t.Run(generation, func(t *testing.T) {
			images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
			defer images.Close()
			home := rig.New(t)
			home.Configure("spares.max = 0")
			env := []string{"CLIENT=" + generation, "REGISTRY=" + strings.TrimPrefix(images.URL, "http://")}
			node(t, home, env, "clients/every-tool.js")
		})
	}
}

func TestOfficialClientsAskForApproval(t *testing.T) {
	for _, generation := range generations {
		for _, transport := range []string{"stdio", "http"} {
			t.Run(generation+" on "+transport, func(t *testing.T) {
				home := rig.New(t)
				home.Configure("profiles.default.ask = ['config_set']")
				var address, token string // without an address, the client starts a server on stdio
				if transport == "http" {
					address, token = serveHTTP(t, home)
				}
				env := []string{"CLIENT=" + generation, "MCP_URL=" + address, "MCP_TOKEN=" + token}
				node(t, home, env, "clients/approvals.js")
			})
		}
	}
}

func TestRootsOfTheOfficialClients(t *testing.T) {
	home := rig.New(t)
	home.Configure("profiles.default.ask = ['vm_list']")
	address, token := serveHTTPIn(t, home, "/")
	for _, env := range [][]string{
		{"CLIENT=1.x"},
		{"CLIENT=2.x"},
		{"CLIENT=2.x", "MCP_URL=" + address, "MCP_TOKEN=" + token},
	} {
		node(t, home, env, "clients/roots.js")
	}
}

func TestInspectorFindsNothing(t *testing.T) {
	home := rig.New(t)
	for _, era := range []string{"legacy", "modern"} {
		output := node(t, home, nil, "node_modules/.bin/mcp-inspector",
			"--cli", rig.Bin(t, "mirage"), "mcp", "--toolsets", "all", "--",
			"-e", "MIRAGE_HOME="+home.Dir, "--method", "tools/list", "--strict",
			"--protocol-era", era, "--format", "json")
		// Its findings are warnings beside the JSON, and leave its status at 0.
		listed := rig.Decode[struct{ Result struct{ Tools []tool } }](t, []byte(output)).Result.Tools
		if len(listed) <= maxDefaultTools {
			t.Errorf("%s: it saw only %v", era, namesOf(listed))
		}
	}
}

func TestConformance(t *testing.T) {
	home := rig.New(t)
	address, token := serveHTTP(t, home)
	target, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	// The runner cannot send a token, so a proxy adds one and changes nothing else.
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host
			r.Out.Header.Set("Authorization", "Bearer "+token)
		},
	})
	defer proxy.Close()

	// The other scenarios need tools and resources with fixed names, made for the runner.
	both := "tools-list resources-list completion-complete server-sse-multiple-streams dns-rebinding-protection "
	for revision, scenarios := range map[string]string{
		"2025-11-25": both + "server-initialize ping",
		"2026-07-28": both + "http-header-validation sep-2164-resource-not-found " +
			"input-required-result-unsupported-methods",
	} {
		for scenario := range strings.FieldsSeq(scenarios) {
			t.Run(revision+"/"+scenario, func(t *testing.T) {
				output := node(t, home, nil, "node_modules/.bin/conformance", "server",
					"--url", proxy.URL+target.Path, "--spec-version", revision, "--scenario", scenario)
				if !strings.Contains(output, " 0 failed") || strings.Contains(output, "Passed: 0/") {
					t.Error(output)
				}
			})
		}
	}
}
