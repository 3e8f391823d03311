package audit

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/tests/rig"
)

func newTrail(t *testing.T) Trail { return Trail{dir: t.TempDir(), maxBytes: 1 << 30, maxFiles: 1} }

func callOn(id, name, vmID string) op.Intent {
	intent := execIn(id, name)
	intent.Needs.AddTarget(op.VMTarget, name, vmID)
	return intent
}

func TestAVMIsFollowedThroughItsNames(t *testing.T) {
	const first, second = "1111111111111111", "2222222222222222"
	trail := newTrail(t)
	create := op.Intent{ID: "create", Op: op.Facts{Effect: op.Change}, Needs: op.Needs{Creates: []string{"web"}}}
	trail.End(create, op.Result{Value: []byte(`{"name":"web","id":"` + first + `"}`)}, nil)
	rename := callOn("rename", "web", first)
	rename.Needs.Creates = []string{"old"}
	rename.Needs.Renames = true
	trail.End(rename, op.Result{}, nil)
	trail.End(callOn("namesake", "web", second), op.Result{}, nil)

	for glob, want := range map[string]string{
		"old":     "create:ok rename:ok",
		first[:8]: "create:ok rename:ok",
		second:    "namesake:ok",
		"web":     "create:ok rename:ok namesake:ok",
	} {
		vms, err := trail.IdentifyVMs(glob)
		rig.Must(t, err)
		rig.Equal(t, glob, results(t, trail, Query{VM: glob, Identified: vms}), want)
		rig.Equal(t, glob+" has namesakes", slices.Equal(vms.Namesakes["web"], []string{first, second}), glob == "web")
	}
}

func TestAnOldLineGetsItsEffectFromTheCatalog(t *testing.T) {
	trail := newTrail(t)
	const lines = `{"format":1,"id":"a","op":"look","vms":["web"],"result":"ok"}
{"format":1,"id":"b","op":"gone","vms":["web"],"result":"ok"}`
	rig.Must(t, os.WriteFile(filepath.Join(trail.dir, currentFile), []byte(lines), 0o600))
	trail = trail.WithCatalog(op.Catalog{op.Describe[struct{}, struct{}](op.Facts{Name: "look", Effect: op.Read})})

	rig.Equal(t, "reads", results(t, trail, Query{VM: "web", Kind: Reads, Limit: 1}), "a:ok")
	rig.Equal(t, "changes", results(t, trail, Query{VM: "web", Kind: Changes}), "b:ok")
	vms, err := trail.IdentifyVMs("web")
	rig.Must(t, err)
	rig.Equal(t, "they are known to be old", vms.HasOldCalls, true)
}

func TestAJobThatOutlivesItsWorkerGetsItsExitCode(t *testing.T) {
	trail := newTrail(t)
	ended := vmjobs.Job{
		Record: job.Record{ID: "job-1", VMID: "1", State: api.JobFinished, Started: time.Now()},
		Status: jobdir.Status{Ending: &jobdir.Ending{Exit: &jobdir.Exit{Code: 3}}},
	}
	intent := execIn("a", "web")
	intent.Job = ended.ID
	rig.Must(t, trail.Begin(intent))
	trail.End(intent, op.Result{}, op.ErrGoesOn)
	ended.Ended = time.Now()
	jobs := []vmjobs.Job{ended}

	rig.Equal(t, "without the job", results(t, trail, Query{}), "a:started")
	rig.Equal(t, "with it", results(t, trail.WithJobs(jobs), Query{Result: OK}), "a:ok3")
	for range 2 {
		rig.Must(t, trail.KeepEndings(jobs))
		rig.Equal(t, "after it has gone", results(t, trail, Query{}), "a:ok3")
	}
}

func TestACommandIsKeptWholeWhateverComesWithIt(t *testing.T) {
	script := strings.Repeat("make 'a b' 2>&1\n", 8000)
	words := slices.Repeat([]string{"word"}, 10_000)
	padding := slices.Repeat([]string{strings.Repeat("K", maxText) + "=1"}, maxItems)
	for _, args := range []api.CommandArgs{{Command: script, Env: padding}, {Argv: words, Env: padding}} {
		var kept api.CommandArgs
		rig.Must(t, json.Unmarshal(redactArgs(op.Encode(args), testContents), &kept))
		rig.Equal(t, "the command is whole", kept.Command == args.Command && slices.Equal(kept.Argv, args.Argv), true)
	}
}
