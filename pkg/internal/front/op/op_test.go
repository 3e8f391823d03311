package op

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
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

// journal is a Gate and a Recorder that notes what happens to a call, in order.
type journal struct {
	events          []string
	deny, diskIsBad bool
}

func (j *journal) note(event string, fails bool) error {
	if j.events = append(j.events, event); fails {
		return errors.New(event + " failed")
	}
	return nil
}

func (j *journal) Admit(Client, Description) (Scope, error) { return Scope{}, j.note("admit", false) }
func (j *journal) Begin(Intent) error                       { return j.note("begin", j.diskIsBad) }
func (j *journal) End(Intent, Result, error)                { _ = j.note("end", false) }

func (j *journal) Authorize(_ context.Context, intent Intent) (Grant, error) {
	return Grant{}, j.note("authorize "+intent.Needs.VMs[0], j.deny)
}

func (j *journal) call(ctx context.Context, args string) (Result, error) {
	echo := &Def[*journal, sampleArgs, sampleArgs]{
		Info: Info{Name: "echo"},
		Resolve: func(_ context.Context, _ *Call[*journal], in *sampleArgs) (Needs, error) {
			in.Name = strings.ToLower(in.Name)
			return Needs{VMs: []string{in.Name}}, nil
		},
		Run: func(_ context.Context, _ *Call[*journal], in sampleArgs) (sampleArgs, error) {
			return in, j.note("run", false)
		},
	}
	pipeline := Pipeline[*journal]{Host: j, Operations: []Operation[*journal]{echo}, Gate: j, Recorder: j}
	return pipeline.Call(ctx, Request{Op: "echo", Args: json.RawMessage(args)})
}

func TestArguments(t *testing.T) {
	for args, want := range map[string]string{
		`{"name":"A","steps":[]}`: `{"name":"a","steps":[]}`,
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
		result, err := new(journal).call(t.Context(), args)
		got := string(result.Value)
		if err != nil {
			got = err.Error() + " " + errdefs.From(err).Hint
		}
		if !strings.Contains(got, want) || err != nil && !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestNothingRunsUnauthorizedOrUnrecorded(t *testing.T) {
	for want, j := range map[string]*journal{
		"admit, authorize box, begin, run, end": {},
		"admit, authorize box, end":             {deny: true},
		"admit, authorize box, begin, end":      {diskIsBad: true},
	} {
		_, err := j.call(t.Context(), `{"name":"BOX","steps":[]}`)
		if got := strings.Join(j.events, ", "); got != want || (err != nil) != (j.deny || j.diskIsBad) {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func TestResolvePath(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err = errors.Join(err, os.Mkdir(dir+"/real", 0o700), os.Symlink("real", dir+"/link"), os.Symlink("/nowhere", dir+"/dangling")); err != nil {
		t.Fatal(err)
	}
	call := Call[int]{Client: Client{Dir: dir}}
	for path, want := range map[string]string{"link/new/file": dir + "/real/new/file", dir + "/link": dir + "/real", "dangling/file": "", "": ""} {
		if err := call.ResolvePath(&path); (err != nil) != (want == "") || err == nil && path != want {
			t.Errorf("got %q (%v), want %q", path, err, want)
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
