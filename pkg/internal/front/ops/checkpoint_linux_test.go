package ops_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/tests/rig"
)

// checkpointRig is a home with the running VM dev, and a person who makes calls in it.
type checkpointRig struct {
	t      *testing.T
	host   *services.Services
	caller *engine.Engine
	dir    string
}

func newCheckpointRig(t *testing.T, keep int) checkpointRig {
	r := checkpointRig{t: t, host: machinetest.New(t), dir: t.TempDir()}
	var err error
	r.caller, err = engine.New(engine.Options{DetachAfter: time.Minute})
	rig.Must(t, err)
	t.Cleanup(func() {
		// The engine waits for its jobs, which end with their VMs.
		for _, v := range r.host.Home.List() {
			_, err := r.host.VMs.Stop(context.Background(), v, true)
			rig.Must(t, err)
		}
		r.caller.Close()
	})
	r.do("vm_create", `{"name":"dev","start":true,"disk_mb":64,"checkpoints":%d}`, keep)
	return r
}

// checkpointReply has the members of results that these tests look at.
type checkpointReply struct {
	Checkpoint, Snapshot, Job string
	TrashID                   string `json:"trash_id"`
	TimedOut                  bool   `json:"timed_out"`
	Running                   bool
	Checkpoints               int
	Notices                   []string
	Snapshots                 []api.SnapshotSummary
	Result                    json.RawMessage
}

func (r checkpointRig) try(operation, format string, values ...any) (reply checkpointReply, err error) {
	request := op.Request{Op: operation, Args: fmt.Appendf(nil, format, values...), Client: op.Client{Dir: r.dir}}
	result, err := r.caller.Call(r.t.Context(), request)
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(result.Value, &reply)
	return reply, err
}

func (r checkpointRig) do(operation, format string, values ...any) checkpointReply {
	r.t.Helper()
	reply, err := r.try(operation, format, values...)
	rig.Must(r.t, err)
	return reply
}

// refused makes a call that must fail with a code, and returns the hint.
func (r checkpointRig) refused(code api.Code, operation, format string, values ...any) string {
	r.t.Helper()
	_, err := r.try(operation, format, values...)
	if !errdefs.Is(err, code) {
		r.t.Fatalf("%s: got %v, want %s", operation, err, code)
	}
	return errdefs.From(err).Hint
}

// step runs a shell line in dev as a call, and returns its checkpoint.
func (r checkpointRig) step(line string) string {
	r.t.Helper()
	return r.do("vm_exec", `{"name":"dev","command":%q}`, line).Checkpoint
}

// peek runs a shell line in dev with no call, and so with no checkpoint.
func (r checkpointRig) peek(line string) string {
	r.t.Helper()
	return machinetest.Sh(r.t, r.host, r.vm("dev"), line)
}

func (r checkpointRig) vm(name string) *store.VM {
	r.t.Helper()
	v, err := r.host.Home.Find(name)
	rig.Must(r.t, err)
	return v
}

func (r checkpointRig) snapshots(name string) []api.SnapshotSummary {
	r.t.Helper()
	return r.do("snapshot_list", `{"name":%q}`, name).Snapshots
}

// expectSnapshots takes the names of dev's snapshots, oldest first.
func (r checkpointRig) expectSnapshots(want string) {
	r.t.Helper()
	var names []string
	for _, snapshot := range r.snapshots("dev") {
		names = append(names, snapshot.Snapshot)
	}
	rig.Equal(r.t, "the snapshots", strings.Join(names, " "), want)
}

func TestEachKindOfChangeHasACheckpointThatUndoesIt(t *testing.T) {
	r := newCheckpointRig(t, 3)
	rig.Must(t, os.WriteFile(filepath.Join(r.dir, "new"), []byte("new"), 0o644))
	r.do("vm_clone", `{"source":"dev","name":"other","start":true}`)
	r.do("file_write", `{"name":"other","path":"/new","content":"new"}`)
	r.peek("mkdir /d; echo old > /d/f")

	for i, c := range []struct{ operation, args, label string }{
		{"vm_exec", `"name":"dev","command":"rm /d/f"`, "vm_exec rm /d/f"},
		{"vm_exec", `"name":"dev","argv":["mv","/d/f","/d/g"]`, "vm_exec mv /d/f /d/g"},
		{"file_write", `"name":"dev","path":"/d/f","content":"new"`, "file_write /d/f"},
		{"file_write", `"name":"dev","path":"/d/sub","folder":true`, "file_write /d/sub"},
		{"file_edit", `"name":"dev","path":"/d/f","old_text":"old","new_text":"new"`, "file_edit /d/f"},
		{"file_delete", `"name":"dev","path":"/d/f"`, "file_delete /d/f"},
		{"file_copy", `"name":"dev","direction":"in","host_path":"new","guest_path":"/d/f"`, "file_copy /d/f"},
		{"file_copy", `"name":"other","direction":"out","guest_path":"/new","to_vm":"dev","to_path":"/d"`, "file_copy /d"},
	} {
		const look = "echo $(ls /d) $(cat /d/f)"
		checkpoint := r.do(c.operation, "{%s}", c.args).Checkpoint
		rig.Equal(t, "the checkpoint of "+c.label, checkpoint, fmt.Sprint("checkpoint-", i+1))
		rig.Equal(t, c.label+" changed nothing", r.peek(look) == "f old", false)
		snapshots := r.snapshots("dev")
		rig.Equal(t, "the label", snapshots[len(snapshots)-1].Label, c.label)
		r.do("vm_revert", `{"name":"dev","snapshot":%q,"purge":true}`, checkpoint)
		rig.Equal(t, "after undoing "+c.label, r.peek(look), "f old")
	}
	r.expectSnapshots("checkpoint-6 checkpoint-7 checkpoint-8")
	rig.Equal(t, "items in the trash", len(r.host.Home.Items()), 0)
	rig.Equal(t, "the snapshots of a clone", len(r.snapshots("other")), 0)
}

func TestASyncHasACheckpointAndMakingAWorkspaceHasNone(t *testing.T) {
	r := newCheckpointRig(t, 0)
	file := filepath.Join(r.dir, "f")
	rig.Must(t, os.WriteFile(file, []byte("old"), 0o644))
	r.do("vm_create", `{"name":"task","start":true,"disk_mb":64,"workspace":".","checkpoints":2}`)
	rig.Must(t, os.WriteFile(file, []byte("newer"), 0o644))
	r.do("vm_sync", `{"name":"task","dry_run":true}`)
	rig.Equal(t, "the checkpoint", r.do("vm_sync", `{"name":"task"}`).Checkpoint, "checkpoint-1")

	r.do("vm_revert", `{"name":"task"}`)
	rig.Equal(t, "after the revert", machinetest.Sh(t, r.host, r.vm("task"), "cat f"), "old")
	r.do("vm_sync", `{"name":"task"}`)
	rig.Equal(t, "after another sync", machinetest.Sh(t, r.host, r.vm("task"), "cat f"), "newer")
}

func TestWhatChangesNothingPushesOutNoCheckpoint(t *testing.T) {
	r := newCheckpointRig(t, 1)
	r.step("echo text > /f")
	r.do("file_read", `{"name":"dev","path":"/f"}`)
	r.do("file_delete", `{"name":"dev","path":"/f","dry_run":true}`)
	r.do("file_copy", `{"name":"dev","direction":"out","guest_path":"/f","host_path":"out"}`)
	r.refused(api.CodeInvalidArgument, "vm_exec", `{"name":"dev"}`)
	r.refused(api.CodeNotFound, "file_copy", `{"name":"dev","direction":"in","guest_path":"/f","host_path":"missing"}`)
	r.refused(api.CodeNotFound, "file_copy",
		`{"name":"dev","snapshot":"typo","direction":"out","guest_path":"/f","to_vm":"dev","to_path":"/f"}`)
	r.do("vm_pause", `{"name":"dev"}`)
	r.refused(api.CodeWrongState, "vm_exec", `{"name":"dev","command":"true"}`)
	r.do("vm_stop", `{"name":"dev","force":true}`)
	r.refused(api.CodeWrongState, "vm_exec", `{"name":"dev","command":"true"}`)
	r.expectSnapshots("checkpoint-1")
}

func TestASuspendedVMTakesACheckpointAndWakes(t *testing.T) {
	r := newCheckpointRig(t, 2)
	r.peek("echo old > /run/memory")
	r.do("vm_suspend", `{"name":"dev"}`)
	r.do("vm_revert", `{"name":"dev","snapshot":%q}`, r.step("echo new > /run/memory"))
	rig.Equal(t, "the memory", r.peek("cat /run/memory"), "old")
}

func TestACallThatFailsOrGoesOnNamesItsCheckpoint(t *testing.T) {
	r := newCheckpointRig(t, 5)
	hint := r.refused(api.CodeNotFound, "file_edit", `{"name":"dev","path":"/none","old_text":"a","new_text":"b"}`)
	rig.Contains(t, hint, "`mirage revert dev checkpoint-1`")

	late := r.do("vm_exec", `{"name":"dev","command":"sleep 999","timeout_s":0.1}`)
	rig.Equal(t, "it timed out", late.TimedOut, true)
	rig.Equal(t, "its checkpoint", late.Checkpoint, "checkpoint-2")

	pending := r.do("vm_exec", `{"name":"dev","command":"cat","background":true}`)
	rig.Equal(t, "that of a job that has begun", pending.Checkpoint, "checkpoint-3")
	rig.Equal(t, "while it runs", r.do("job_get", `{"job":%q}`, pending.Job).Checkpoint, "checkpoint-3")
	r.do("job_input", `{"job":%q,"eof":true}`, pending.Job)
	ended := r.do("job_get", `{"job":%q,"wait_s":45}`, pending.Job)
	rig.Equal(t, "in its result", rig.Decode[checkpointReply](t, ended.Result).Checkpoint, "checkpoint-3")
	r.expectSnapshots("checkpoint-1 checkpoint-2 checkpoint-3")
}

func TestACallDoesNotRunWithoutItsCheckpoint(t *testing.T) {
	r := newCheckpointRig(t, 1)
	r.step("touch " + fake.FailSaves)
	_, err := r.try("vm_exec", `{"name":"dev","command":"touch /ran"}`)
	if err == nil {
		t.Fatal("the call succeeded")
	}
	rig.Contains(t, err.Error(), "nothing was done")
	rig.Contains(t, errdefs.From(err).Hint, "--checkpoints 0")
	rig.Equal(t, "the command", r.peek("test -e /ran || echo did not run"), "did not run")
	r.expectSnapshots("checkpoint-1")
	rig.Equal(t, "stages left", len(rig.Glob(t, filepath.Join(r.host.Home.Dir, "tmp", "*"))), 0)

	r.do("vm_configure", `{"name":"dev","checkpoints":0}`)
	rig.Equal(t, "the checkpoint once they are off", r.step("true"), "")
}

func TestALabelIsOneShortLineWithoutSecrets(t *testing.T) {
	r := newCheckpointRig(t, 9)
	r.do("vm_exec", `{"name":"dev","command":"API_TOKEN=hunter2 true","env":["KEY=hunter2"],"stdin":"hunter2"}`)
	r.do("vm_exec", `{"name":"dev","argv":["true","--password","hunter2"]}`)
	r.do("vm_exec", `{"name":"dev","argv":["true","--pass%%77ord","hunter2"],"escaped":true}`)
	r.do("file_write", `{"name":"dev","path":"/a\u001b[2J\nb","content":"hunter2"}`)
	r.step("true " + strings.Repeat("é", 5000))

	snapshots := r.snapshots("dev")
	for _, snapshot := range snapshots {
		record, err := os.ReadFile(filepath.Join(r.vm("dev").Snapshots().Dir(), snapshot.Snapshot, "bundle.json"))
		rig.Must(t, err)
		rig.Equal(t, "a secret is stored with "+snapshot.Label, strings.Contains(string(record), "hunter2"), false)
	}
	rig.Contains(t, snapshots[2].Label, "vm_exec true --password ")
	rig.Equal(t, "a path with control characters", snapshots[3].Label, `file_write /a\x1b[2J\nb`)
	rig.Equal(t, "a long command", snapshots[4].Label, "vm_exec true "+strings.Repeat("é", 92)+"…")
}

func TestCheckpointsLeaveAUsersSnapshotsAlone(t *testing.T) {
	r := newCheckpointRig(t, 0)
	r.do("vm_snapshot", `{"name":"dev","snapshot":"checkpoint-2"}`)
	r.do("vm_configure", `{"name":"dev","checkpoints":2}`)
	rig.Equal(t, "the first checkpoint", r.step("true"), "checkpoint-3")
	r.do("snapshot_rename", `{"name":"dev","snapshot":"checkpoint-3","new_name":"kept"}`)
	r.step("true")
	r.step("true")
	r.step("true")
	r.expectSnapshots("checkpoint-2 kept checkpoint-5 checkpoint-6")
	kept := r.snapshots("dev")[1]
	rig.Equal(t, "a renamed one is automatic", kept.Automatic, false)
	rig.Equal(t, "its label", kept.Label, "vm_exec true")

	r.refused(api.CodeInvalidArgument, "vm_snapshot", `{"name":"dev","snapshot":"Checkpoint-4"}`)
	r.refused(api.CodeInvalidArgument, "snapshot_rename", `{"name":"dev","snapshot":"kept","new_name":"checkpoint-3"}`)
	trashed := r.do("snapshot_delete", `{"name":"dev","snapshot":"checkpoint-6"}`).TrashID
	r.refused(api.CodeInvalidArgument, "vm_recover", `{"name":%q,"new_name":"checkpoint-9"}`, trashed)
	rig.Contains(t, strings.Join(r.do("vm_recover", `{"name":%q}`, trashed).Notices, " "), "a checkpoint again")

	r.do("vm_configure", `{"name":"dev","checkpoints":0}`)
	r.expectSnapshots("checkpoint-2 kept")
}

func TestKeepingFewerDeletesTheOldestAndNoNameComesBack(t *testing.T) {
	r := newCheckpointRig(t, 3)
	for range 3 {
		r.step("true")
	}
	lowered := r.do("vm_configure", `{"name":"dev","checkpoints":1}`)
	rig.Contains(t, strings.Join(lowered.Notices, " "), "deleted for good: 2")
	r.do("vm_configure", `{"name":"dev","idle_s":900}`)
	r.expectSnapshots("checkpoint-3")
	r.do("vm_configure", `{"name":"dev","checkpoints":0}`)
	r.expectSnapshots("")
	rig.Equal(t, "items in the trash", len(r.host.Home.Items()), 0)

	r.do("vm_configure", `{"name":"dev","checkpoints":1}`)
	r.do("vm_restart", `{"name":"dev"}`)
	rig.Equal(t, "the next name", r.step("true"), "checkpoint-4")
	r.refused(api.CodeInvalidArgument, "vm_configure", `{"name":"dev","checkpoints":-1}`)
	r.refused(api.CodeInvalidArgument, "vm_configure", `{"name":"dev","checkpoints":1001}`)
}

func TestRevertsKeepTheSettingAndLaterCheckpoints(t *testing.T) {
	r := newCheckpointRig(t, 3)
	r.step("echo 1 > /f")
	r.step("echo 2 > /f")
	r.step("echo 3 > /f")
	r.do("vm_configure", `{"name":"dev","checkpoints":9}`)

	undone := r.do("vm_revert", `{"name":"dev"}`)
	rig.Contains(t, strings.Join(undone.Notices, " "), `checkpoint-3 is from before "vm_exec echo 3 > /f"`)
	rig.Equal(t, "without a name", r.peek("cat /f"), "2")
	r.do("vm_revert", `{"name":"dev","snapshot":"checkpoint-2"}`)
	rig.Equal(t, "further back", r.peek("cat /f"), "1")
	rig.Equal(t, "the next name", r.step("echo 4 > /f"), "checkpoint-4")
	r.do("vm_revert", `{"name":"dev","snapshot":"checkpoint-3"}`)
	rig.Equal(t, "forward again", r.peek("cat /f"), "2")
	rig.Equal(t, "the setting", r.do("vm_info", `{"name":"dev"}`).Checkpoints, 9)
}

func TestARestorePrefersTheUsersOwnSnapshot(t *testing.T) {
	r := newCheckpointRig(t, 3)
	restore := func() string {
		r.do("vm_stop", `{"name":"dev","force":true}`)
		r.do("vm_start", `{"name":"dev","restore":true}`)
		return r.peek("cat /f")
	}
	r.step("echo 1 > /f")
	r.step("echo 2 > /f")
	rig.Equal(t, "with only checkpoints", restore(), "1")
	rig.Equal(t, "a made-up name", r.do("vm_snapshot", `{"name":"dev"}`).Snapshot, "snap-1")
	r.step("echo 3 > /f")
	r.step("echo 4 > /f")
	rig.Equal(t, "with a snapshot", restore(), "1")
}

func TestCallsAtTheSameTimeEachGetACheckpoint(t *testing.T) {
	r := newCheckpointRig(t, 4)
	names := make([]string, 6)
	var calls sync.WaitGroup
	for i := range names {
		calls.Go(func() {
			reply, err := r.try("file_write", `{"name":"dev","path":"/root/%d","content":"x"}`, i)
			if err != nil {
				t.Error(err)
			}
			names[i] = reply.Checkpoint
		})
	}
	calls.Wait()
	slices.Sort(names)
	rig.Equal(t, "different names", len(slices.Compact(names)), 6)
	rig.Equal(t, "the files", r.peek("echo $(ls /root)"), "0 1 2 3 4 5")
	r.expectSnapshots("checkpoint-3 checkpoint-4 checkpoint-5 checkpoint-6")
}

func TestACopyDoesNotPushOutTheCheckpointThatItReads(t *testing.T) {
	r := newCheckpointRig(t, 1)
	r.peek("echo old > /f")
	r.do("file_copy", `{"name":"dev","snapshot":%q,"direction":"out","guest_path":"/f","to_vm":"dev","to_path":"/f"}`,
		r.step("rm /f"))
	rig.Equal(t, "the file", r.peek("cat /f"), "old")
	r.step("true")
	r.expectSnapshots("checkpoint-3")
}

func TestAForkThatReplacesAVMTakesOverItsSetting(t *testing.T) {
	r := newCheckpointRig(t, 2)
	r.step("true")
	r.do("vm_clone", `{"source":"dev@checkpoint-1","name":"fork","start":true}`)
	rig.Equal(t, "the fork's setting", r.vm("fork").Checkpoints, store.Checkpoints{})
	rig.Must(t, callLine(t, `vm_delete {"name":"dev","replace_with":"fork","force":true,"confirm":true}`))
	rig.Equal(t, "the next name", r.step("true"), "checkpoint-2")
}

func TestCheckpointsNeitherCountAsSnapshotsNorHideThem(t *testing.T) {
	r := newCheckpointRig(t, 30)
	r.do("vm_snapshot", `{"name":"dev","snapshot":"mine"}`)
	for range 22 {
		r.step("true")
	}
	listed := r.do("vm_info", `{"name":"dev"}`).Snapshots
	rig.Equal(t, "how many vm_info lists", len(listed), 21)
	rig.Equal(t, "the first two", listed[0].Snapshot+" "+listed[1].Snapshot, "mine checkpoint-3")

	for i := range 998 {
		rig.Must(t, os.Mkdir(filepath.Join(r.vm("dev").Snapshots().Dir(), fmt.Sprint("filler-", i)), 0o700))
	}
	r.do("vm_snapshot", `{"name":"dev"}`)
	r.refused(api.CodeLimitExceeded, "vm_snapshot", `{"name":"dev"}`)
	r.refused(api.CodeLimitExceeded, "snapshot_rename", `{"name":"dev","snapshot":"checkpoint-3","new_name":"more"}`)
	rig.Equal(t, "a checkpoint at the limit", r.step("true"), "checkpoint-23")
}

func TestTurningCheckpointsOnSaysWhatTheyCostAndMiss(t *testing.T) {
	r := newCheckpointRig(t, 0)
	r.do("vm_configure", `{"name":"dev","mounts":[".:/work"]}`)
	notices := r.do("vm_configure", `{"name":"dev","checkpoints":2}`).Notices
	rig.Contains(t, strings.Join(notices, " "), "do not undo changes in the mount /work", "writes all of its memory")
	notices = r.do("vm_configure", `{"name":"dev","mounts":[".:/work",".:/later"]}`).Notices
	all := strings.Join(notices, " ")
	rig.Contains(t, all, "do not undo changes in the mount /later")
	rig.Equal(t, "it repeats itself", strings.Contains(all, "in the mount /work"), false)
}

// The front's half runs here as it does in a fleet, and the host is the same home.
func TestACopyThroughAFleetsTunnelsIsOneStep(t *testing.T) {
	r := newCheckpointRig(t, 5)
	rig.Must(t, os.WriteFile(filepath.Join(r.dir, "f"), []byte("text"), 0o644))
	rig.Equal(t, "the checkpoint of a copy in", r.relayCopy("in", "f").Checkpoint, "checkpoint-1")
	rig.Equal(t, "the file", r.peek("cat /f"), "text")
	rig.Equal(t, "that of a copy out", r.relayCopy("out", "back").Checkpoint, "")
	r.expectSnapshots("checkpoint-1")
	rig.Equal(t, "the label", r.snapshots("dev")[0].Label, "file_copy /f")
}

// relayCopy copies to or from /f in dev, as the front of a fleet does.
func (r checkpointRig) relayCopy(direction, hostPath string) checkpointReply {
	r.t.Helper()
	operation, err := ops.Find("file_copy")
	rig.Must(r.t, err)
	const format = `{"name":"dev","direction":%q,"host_path":%q,"guest_path":"/f"}`
	args := fmt.Appendf(nil, format, direction, hostPath)
	request := op.Request{Op: "file_copy", Args: args, Client: op.Client{Dir: r.dir}}
	relay := func(ctx context.Context, j *job.Job, req op.Request) (op.Result, error) {
		runHere := func(ctx context.Context, half ops.Operation) (op.Result, error) {
			resolved, err := half.Resolve(ctx, &ops.Call{Services: r.host, Client: req.Client, Job: j}, req.Args)
			if err != nil {
				return op.Result{}, err
			}
			return resolved.Run(ctx)
		}
		return operation.Relay(ctx, ops.Relay{Request: req, Job: j, Host: sameHome{r.caller}, RunHere: runHere})
	}
	result, err := (&job.Runner{Folder: r.host.Jobs.Folder}).Run(r.t.Context(), request, relay)
	rig.Must(r.t, err)
	return rig.Decode[checkpointReply](r.t, result.Value)
}

// sameHome stands in for a fleet's host.
type sameHome struct{ op.Caller }

func (h sameHome) WithCopier(op.Copier) op.Caller { return h }
