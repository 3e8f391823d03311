package mcpserver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// newUserHome sets HOME to a folder with a project, a file and a link to itself.
func newUserHome(t testing.TB) string {
	home, err := filepath.EvalSymlinks(t.TempDir())
	for _, err := range []error{
		err,
		os.Mkdir(home+"/my app", 0o700),
		os.WriteFile(home+"/file", nil, 0o600),
		os.Symlink(home, home+"/link"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", home)
	return home
}

func TestWhichRootsAreProjects(t *testing.T) {
	home := newUserHome(t)
	app := home + "/my app"
	for uri, want := range map[string]string{
		"file://" + home + "/my%20app":           app,
		"file://" + home + "/my app/":            app,
		"file://localhost" + home + "/my%20app":  app,
		"file://" + home + "/link/my%20app":      app,
		"file://elsewhere" + home + "/my%20app":  "",
		"https://localhost" + home + "/my%20app": "",
		"file://" + home + "/my%20app#2":         "",
		"file://" + home + "/my%20app/..":        "",
		"file://" + home + "/link":               "",
		"file://" + home + "/file":               "",
		"file://" + home + "/absent":             "",
		"file://" + home:                         "",
		"file://" + filepath.Dir(home):           "",
		"file:///":                               "",
		"file:.":                                 "",
		"":                                       "",
	} {
		if got := projectAt(uri); got != want {
			t.Errorf("%s: got %q, want %q", uri, got, want)
		}
	}
}

// However a root is spelled, it gives no more than a project.
func FuzzRoot(f *testing.F) {
	home := newUserHome(f)
	f.Add("/my%20app")
	f.Add("/link/%2e%2e//.")
	f.Fuzz(func(t *testing.T, rest string) {
		got := projectAt("file://" + home + rest)
		if got != "" && (!policy.IsProject(got) || strings.HasPrefix(home+"/", got+"/")) {
			t.Fatalf("%q gives %s", rest, got)
		}
	})
}

// folderTeller is a caller whose every tool returns the client's folder.
type folderTeller struct{}

func (folderTeller) Call(_ context.Context, req op.Request) (op.Result, error) {
	return op.NewResult(identity{"in [" + req.Client.Dir + "]"})
}

func TestRootsAreAskedForAgainAfterAChange(t *testing.T) {
	app := newUserHome(t) + "/my app"
	tool := op.Describe[struct{}, identity](op.Facts{Name: "where", Toolset: op.VM})
	c := connect(t, New(Options{
		Load: load.NewTracker(load.DefaultLimits()),
		Home: store.Home{Dir: t.TempDir()}, Toolsets: AllToolsets(), Operations: op.Catalog{tool},
		Caller: folderTeller{}, UseRoots: true,
	}))
	c.send(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25",` +
		`"capabilities":{"roots":{"listChanged":true}},"clientInfo":{"name":"test","version":"1"}}}`)
	c.expect(1, "serverInfo")
	const call = `{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"where"}}`
	callAndAnswer := func(answer string) {
		c.send(call)
		id, question := c.next()
		if !strings.Contains(question, "roots/list") {
			t.Fatalf("got %s", question)
		}
		c.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,%s}`, id, answer))
	}

	callAndAnswer(`"result":{"roots":[{"uri":"file:///"},{"uri":"file://` + app + `"}]}`)
	c.expect(9, "in ["+app+"]")
	c.send(call)
	c.expect(9, "in ["+app+"]")

	// A client that fails to answer loses the folder, and is not asked at every call.
	c.send(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`)
	callAndAnswer(`"error":{"code":-32601,"message":"no"}`)
	c.expect(9, "in []")
	c.send(call)
	c.expect(9, "in []")
}
