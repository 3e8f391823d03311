package op

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/tests/rig"
)

type step struct {
	Kind  string `json:"kind" enum:"click,wait"`
	Count int    `json:"count,omitempty" min:"1" max:"3" default:"1"`
}

type sampleArgs struct {
	Name  string   `json:"name" pattern:"name"`
	Env   []string `json:"env,omitempty" pattern:"=" max:"2"`
	Steps []step   `json:"steps"`
	Force bool     `json:"force,omitempty"`
}

func TestArguments(t *testing.T) {
	for args, want := range map[string]string{
		`{"name":"a","steps":[]}`: `{"name":"a","steps":[]}`,
		`{"name":"a","steps":[{"kind":"wait"},{"kind":"click","count":2.0}],"force":null}`: `[{"kind":"wait","count":1},{"kind":"click","count":2}]`,
		`{"name":"a","steps":[],"env":["A=<&>"]}`:                                          `"A=<&>"`,
		`null`:                                   "name is required",
		`[]`:                                     "the arguments must be an object",
		`{"naem":"a"}`:                           "Did you mean name?",
		`{"name":"../x"}`:                        "1 to 63 letters",
		`{"name":1}`:                             "name must be a string",
		`{"name":"a","steps":{}}`:                "steps must be a list",
		`{"name":"a","steps":[{"kind":"jump"}]}`: "steps[0].kind must be one of [click wait]",
		`{"name":"a","steps":[{"kind":"wait","count":4}]}`:   "steps[0].count must be at most 3",
		`{"name":"a","steps":[{"kind":"wait","count":1.5}]}`: "whole number",
		`{"name":"a","steps":[],"env":["A"]}`:                "env[0] must match =",
		`{"name":"a","steps":[],"env":["=","=","="]}`:        "at most 2 items",
		`{"name":"a","steps":[],"force":"yes"}`:              "true or false",
	} {
		in, err := decode[sampleArgs](Schema[sampleArgs](), json.RawMessage(args))
		result, _ := NewResult(in)
		got := string(result.Value)
		if err != nil {
			got = err.Error() + " " + errdefs.From(err).Hint
		}
		if !strings.Contains(got, want) || err != nil && !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestResolvePath(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	rig.Must(t, os.Mkdir(dir+"/real", 0o700))
	rig.Must(t, os.Symlink("real", dir+"/link"))
	rig.Must(t, os.Symlink("/nowhere", dir+"/dangling"))
	client := Client{Dir: dir}
	for path, want := range map[string]string{
		"link/new/file": dir + "/real/new/file",
		dir + "/link":   dir + "/real",
		// These are refused.
		"dangling/file": "",
		"":              "",
	} {
		got, err := client.Resolve(path)
		if (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

// Whatever decode accepts, the schema as clients see it must accept too.
func FuzzDecode(f *testing.F) {
	f.Add(`{"name":"a","steps":[{"kind":"wait","count":2}],"env":["A=b"]}`)
	f.Add(`{"name":"a","steps":[null],"force":null}`)
	f.Add(`{"name":"a","steps":[{"kind":"wait","count":0}],"wait_for_previous":true}`)
	schema := Schema[sampleArgs]()
	resolved, err := schema.Resolve(nil)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, args string) {
		in, err := decode[sampleArgs](schema, json.RawMessage(args))
		if err != nil {
			return
		}
		result, err := NewResult(in)
		var plain any
		if err = errors.Join(err, json.Unmarshal(result.Value, &plain)); err == nil {
			err = resolved.Validate(plain)
		}
		if err != nil {
			t.Fatalf("%s became %s: %v", args, result.Value, err)
		}
	})
}
