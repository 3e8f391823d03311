package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func execIn(id, name string) op.Intent {
	return op.Intent{
		ID: id, Op: op.Facts{Name: "vm_exec", Effect: op.Change},
		Client: op.Client{Name: "stdio:/src/app", Profile: "default"}, Needs: op.Needs{VMs: []string{name}},
	}
}

func results(t *testing.T, trail Trail, query Query) string {
	t.Helper()
	var entries []Entry
	err := trail.Each(query, func(entry Entry) error {
		entries = append(entries, entry)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var words []string
	for _, entry := range entries {
		word := entry.ID + ":" + entry.Result
		if entry.ExitCode != nil {
			word += fmt.Sprint(*entry.ExitCode)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestEachCallShowsItsLastState(t *testing.T) {
	trail := In(store.Home{Dir: t.TempDir()}, config.Defaults().Audit)
	for _, id := range []string{"a", "b"} {
		if err := trail.Begin(execIn(id, "web")); err != nil {
			t.Fatal(err)
		}
	}
	trail.End(execIn("a", "web"), op.Result{Value: []byte(`{"exit_code":7}`)}, nil)
	trail.End(execIn("c", "db"), op.Result{}, errdefs.New(api.CodeDenied, "no"))

	for query, want := range map[Query]string{
		{}:                  "b:started a:ok7 c:denied",
		{Limit: 2}:          "a:ok7 c:denied",
		{VM: "W*"}:          "b:started a:ok7",
		{Result: "started"}: "b:started",
		{Caller: "stdio:*"}: "b:started a:ok7 c:denied",
		{Op: "file_*"}:      "",
	} {
		if got := results(t, trail, query); got != want {
			t.Errorf("%+v: got %q, want %q", query, got, want)
		}
	}
}

func TestRotationLosesOnlyTheOldest(t *testing.T) {
	trail := Trail{dir: t.TempDir(), maxBytes: 2000, maxFiles: 100}
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for i := range 50 {
				trail.End(execIn(fmt.Sprint(writer, "-", i), "web"), op.Result{}, nil)
			}
		})
	}
	writers.Wait()
	if got := strings.Count(results(t, trail, Query{}), ":ok"); got != 200 {
		t.Errorf("%d of 200 calls are on record", got)
	}

	trail.maxFiles = 2
	for i := range 20 {
		trail.End(execIn(fmt.Sprint(i), "web"), op.Result{}, nil)
	}
	if files, last := trail.rotatedFiles(), results(t, trail, Query{Limit: 1}); len(files) != 2 || last != "19:ok" {
		t.Errorf("files %v, last call %s", files, last)
	}
}

func TestTornLineSpoilsNoOther(t *testing.T) {
	trail := Trail{dir: t.TempDir(), maxBytes: 1 << 20, maxFiles: 1}
	if err := os.WriteFile(filepath.Join(trail.dir, currentFile), []byte(`{"format":1,"ti`), 0o600); err != nil {
		t.Fatal(err)
	}
	trail.End(execIn("a", "web"), op.Result{}, nil)
	if got := results(t, trail, Query{}); got != "a:ok" {
		t.Errorf("got %q", got)
	}
}

func TestChangeIsRefusedWithoutATrail(t *testing.T) {
	trail := Trail{dir: filepath.Join(os.DevNull, "audit")}
	if trail.Begin(execIn("a", "web")) == nil {
		t.Error("the call may run unrecorded")
	}
}

// testContents has arguments of every kind.
var testContents = op.ContentsOf[struct {
	api.RunArgs
	api.InputArgs
}]()

func TestRedaction(t *testing.T) {
	for args, want := range map[string]string{
		`{"env":["A=canary"],"stdin":"canary"}`:                   `{"env":["A=[redacted]"],"stdin":"[6 bytes]"}`,
		`{"undeclared":"canary"}`:                                 `{"undeclared":"[6 bytes]"}`,
		`{"actions":[{"text":"canary"}]}`:                         `{"actions":[{"text":"[6 bytes]"}]}`,
		`{"argv":["login","--password","canary","-v"]}`:           `{"argv":["login","--password","[redacted]","-v"]}`,
		`{"command":"API_TOKEN='can ary' make"}`:                  `{"command":"API_TOKEN='[redacted]' make"}`,
		`{"command":"curl -H 'Authorization: Bearer canary' x"}`:  `{"command":"curl -H 'Authorization: Bearer [redacted]' x"}`,
		`{"command":"git clone https://me:canary@example.com/a"}`: `{"command":"git clone https://me:[redacted]@example.com/a"}`,
		`{"argv":["curl","-u","a:canary"]}`:                       `{"argv":["curl","-u","a:[redacted]"]}`,
		`{"command":"mysql%20-pcanary%20%FF","escaped":true}`:     `{"command":"mysql%20-p[redacted]%20%FF","escaped":true}`,
		`{"argv":["sh","-c","mysql%20-pcanary"],"escaped":true}`:  `{"argv":["sh","-c","mysql%20-p[redacted]"],"escaped":true}`,
		`{"command":"echo ghp_0123456789abcdefghij"}`:             `{"command":"echo [redacted]"}`,
		`{"command":"curl http://web:8080/","secrets":["CI"]}`:    `{"command":"curl http://web:8080/","secrets":["CI"]}`,
	} {
		if got := string(redactArgs([]byte(args), testContents)); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestTheOutputOfAFailedStepIsNotRecorded(t *testing.T) {
	var entry Entry
	entry.setError(errdefs.New(api.CodeStepFailed, "Dockerfile:2: RUN make: exit code 2\n+ login canary"))
	if entry.Error != "Dockerfile:2: RUN make: exit code 2" {
		t.Errorf("got %q", entry.Error)
	}
}

func FuzzRedact(f *testing.F) {
	f.Add(`{"argv":["a","--token","b"],"env":["x"],"command":"` + strings.Repeat("é", maxText) + `"}`)
	f.Fuzz(func(t *testing.T, args string) {
		if got := redactArgs([]byte(args), testContents); got != nil && (!json.Valid(got) || len(got) > maxArgs) {
			t.Fatalf("%d bytes: %.200s", len(got), got)
		}
	})
}
