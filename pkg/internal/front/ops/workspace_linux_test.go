package ops_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/tests/rig"
)

// desk is a host folder, and an engine whose VMs run on the fake driver.
type desk struct {
	t      *testing.T
	host   *services.Services
	engine *engine.Engine
	dir    string
	// client is a person, unless a test says otherwise.
	client op.Client
}

func newDesk(t *testing.T, script string) *desk {
	t.Helper()
	host := machinetest.New(t)
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	t.Cleanup(local.Close)
	dir := gittest.Folder(t, t.TempDir(), script)
	return &desk{t: t, host: host, engine: local, dir: dir, client: op.Client{Dir: dir}}
}

func (d *desk) asAgent(profile string) *desk {
	agent := *d
	agent.client = op.Client{Name: "agent", Profile: profile, Dir: d.dir, DirGiven: true}
	return &agent
}

func tryAt[Args, Out any](d *desk, operation api.Operation[Args, Out], args Args) (Out, error) {
	return op.Invoke(d.t.Context(), d.engine, op.Request{Client: d.client}, operation, args)
}

func doAt[Args, Out any](d *desk, operation api.Operation[Args, Out], args Args) Out {
	d.t.Helper()
	out, err := tryAt(d, operation, args)
	rig.Must(d.t, err)
	return out
}

func refusedAt[Args, Out any](d *desk, code api.Code, operation api.Operation[Args, Out], args Args) {
	d.t.Helper()
	if _, err := tryAt(d, operation, args); !errdefs.Is(err, code) {
		d.t.Fatalf("%s %+v: got %v, want %s", operation, args, err, code)
	}
}

var thisFolder = api.WorkspaceArg{Workspace: "."}

func (d *desk) create(name string) {
	d.t.Helper()
	doAt(d, api.VMCreate, api.CreateArgs{Name: name, Start: true, WorkspaceArg: thisFolder})
}

func (d *desk) inGuest(name, line string) string {
	d.t.Helper()
	v, err := d.host.Home.Find(name)
	rig.Must(d.t, err)
	return machinetest.Sh(d.t, d.host, v, line)
}

func (d *desk) onHost(script string) string {
	d.t.Helper()
	return strings.Join(strings.Fields(gittest.Sh(d.t, d.dir, script)), " ")
}

func (d *desk) diff(name string) string {
	d.t.Helper()
	var files []string
	for _, file := range doAt(d, api.VMDiff, api.DiffArgs{Name: name}).Files {
		files = append(files, string(file.Change)+" "+file.Path)
	}
	return strings.Join(files, ", ")
}

func (d *desk) run(command string) api.RunResult {
	d.t.Helper()
	return doAt(d, api.VMRun, api.RunArgs{CommandArgs: api.CommandArgs{Command: command}, WorkspaceArg: thisFolder})
}

func TestForksAndSnapshotsCarryTheBase(t *testing.T) {
	d := newDesk(t, "echo old > a")
	d.create("task")
	d.inGuest("task", "echo early > b")
	doAt(d, api.VMApply, api.ApplyArgs{Name: "task"})
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "task", Snapshot: "start"})
	doAt(d, api.VMClone, api.CloneArgs{Source: "task", Name: "try", Count: 2, Start: true})
	d.inGuest("try-1", "echo one > a")
	d.inGuest("try-2", "echo two > a")
	d.inGuest("task", "echo own > c")
	rig.Equal(t, "a fork", d.diff("try-1"), "modified a")

	doAt(d, api.VMApply, api.ApplyArgs{Name: "try-2"})
	refusedAt(d, api.CodeConflict, api.VMApply, api.ApplyArgs{Name: "try-1"})
	doAt(d, api.VMSync, api.SyncArgs{Name: "task"})
	rig.Equal(t, "the source after a sync", d.inGuest("task", "cat a")+" "+d.diff("task"), "two added c")
	rig.Equal(t, "its snapshot", d.diff("task@start"), "")
	doAt(d, api.VMRevert, api.RevertArgs{Name: "task", Snapshot: "start"})
	rig.Equal(t, "the source after a revert", d.inGuest("task", "cat a")+d.diff("task"), "old")

	// The last apply can be undone after its VM has gone, and then no more.
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "try-2", Force: true, Confirm: true})
	doAt(d, api.VMApply, api.ApplyArgs{Name: "try-2", Undo: true})
	rig.Equal(t, "the host", d.onHost("cat a b"), "old early")
	refusedAt(d, api.CodeNotFound, api.VMApply, api.ApplyArgs{Name: "try-2", Undo: true})

	// A new VM of the same name has nothing to do with what the old one applied.
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "task", Force: true, Confirm: true})
	d.create("task")
	refusedAt(d, api.CodeNotFound, api.VMApply, api.ApplyArgs{Name: "task", Undo: true})
}

func TestAStoppedVMCanBeDiffedAndApplied(t *testing.T) {
	d := newDesk(t, "echo old > a")
	ttl := 600
	made := doAt(d, api.VMCreate, api.CreateArgs{
		Name:         "task",
		WorkspaceArg: api.WorkspaceArg{Workspace: ".:/src/app"},
		LifetimeArgs: api.LifetimeArgs{TTLS: &ttl},
	})
	rig.Equal(t, "a VM that nobody started", fmt.Sprint(made.State, made.Expires.IsZero()), "stoppedtrue")
	doAt(d, api.VMStart, api.StartArgs{Name: "task"})
	rig.Equal(t, "the working folder", d.inGuest("task", "echo new > a; pwd"), "/src/app")
	doAt(d, api.VMStop, api.StopArgs{Name: "task"})

	doAt(d, api.VMApply, api.ApplyArgs{Name: "task"})
	rig.Equal(t, "the host, and the diff", d.onHost("cat a")+d.diff("task"), "new")
	refusedAt(d, api.CodeWrongState, api.VMSync, api.SyncArgs{Name: "task"})
}

func TestABadWorkspaceLeavesNoVM(t *testing.T) {
	d := newDesk(t, `git init -q; touch file
		git init -q broken; cd broken; echo x | tee .git/index .gitignore x`)
	for spec, code := range map[string]api.Code{
		"absent":    api.CodeNotFound,
		"file":      api.CodeInvalidArgument,
		".git":      api.CodeInvalidArgument,
		".:src":     api.CodeInvalidArgument,
		".:/usr":    api.CodeInvalidArgument,
		".:/proc/x": api.CodeInvalidArgument,
		":/src":     api.CodeInvalidArgument,
		"broken":    api.CodeInvalidArgument,

		d.host.Home.Dir: api.CodeDenied,
	} {
		refusedAt(d, code, api.VMCreate, api.CreateArgs{Name: "task", WorkspaceArg: api.WorkspaceArg{Workspace: spec}})
	}
	rig.Equal(t, "VMs", len(d.host.Home.List())+len(d.host.Home.Trashed()), 0)
}

func TestAMountInAWorkspaceIsNoPartOfIt(t *testing.T) {
	d := newDesk(t, "echo a > a; mkdir ../data; echo x > ../data/x")
	create := api.CreateArgs{Name: "task", Start: true, WorkspaceArg: thisFolder}
	create.Mounts = []string{"../data:/workspace"}
	refusedAt(d, api.CodeInvalidArgument, api.VMCreate, create)
	create.Mounts = []string{"../data:/workspace/data"}
	doAt(d, api.VMCreate, create)
	rig.Equal(t, "the mount, and the diff", d.inGuest("task", "cat data/x")+d.diff("task"), "x")
}

func TestALaterRunStartsFromTheWorkspaceOfTheFirst(t *testing.T) {
	d := newDesk(t, "mkdir many; cd many; seq 1000 | xargs touch; cd ..; echo one > a; echo x > private")
	// A new time alone is no change, so this one tells which run has copied the file.
	const look = "date -r many/1 +%Y; cat a; ls"
	d.onHost("touch -t 200106010000 many/1")
	first := d.run(look + "; echo run > litter")
	d.onHost("touch -t 200206010000 many/1; echo two > a")
	second := d.run(look)
	rig.Equal(t, "the second run", second.Stdout, "2001\ntwo\na\nmany\nprivate\n")
	rig.Equal(t, "the changes of each", fmt.Sprint(first.Changes.Files, second.Changes.Files), "1 0")

	// The template's disk would still hold a file that is ignored by now.
	d.onHost("echo private > .gitignore")
	rig.Equal(t, "the third run", d.run(look).Stdout, "2002\ntwo\na\nmany\n")

	doAt(d, api.VMApply, api.ApplyArgs{Name: first.Changes.ID})
	rig.Equal(t, "the host", d.onHost("cat a litter"), "two run")
	doAt(d, api.VMPurge, api.PurgeArgs{Name: first.Changes.ID, Confirm: true})
	refusedAt(d, api.CodeNotFound, api.VMDiff, api.DiffArgs{Name: first.Changes.ID})
}

func TestARunWhoseChangesCannotBeKeptGoesToTheTrash(t *testing.T) {
	d := newDesk(t, "")
	run := d.run("echo done; truncate -s 65M .gitignore")
	rig.Equal(t, "the result", fmt.Sprint(run.Stdout, run.ChangesLost, run.InTrash), "done\ntrue true")
	rig.Contains(t, strings.Join(run.Notices, " "), ".gitignore")
}

func TestFrozenChangesAreAppliedOnce(t *testing.T) {
	d := newDesk(t, "")
	d.create("task")
	d.inGuest("task", "echo s > s")
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "task", Snapshot: "done"})
	for name, file := range map[string]string{"task@done": "s", d.run("echo r > r").Changes.ID: "r"} {
		doAt(d, api.VMApply, api.ApplyArgs{Name: name})
		d.onHost("rm " + file)
		rig.Equal(t, "files of a second apply", doAt(d, api.VMApply, api.ApplyArgs{Name: name}).Summary.Files, 0)
		doAt(d, api.VMApply, api.ApplyArgs{Name: name, Paths: []string{file}})
		rig.Equal(t, "a file that is named", d.onHost("cat "+file), file)
	}
}

func TestACancelledRunKeepsItsChanges(t *testing.T) {
	d := newDesk(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	output, stdout := io.Pipe()
	go func() {
		_, _ = output.Read(make([]byte, 100))
		cancel()
	}()
	request := op.Request{Client: d.client, Streams: &op.Streams{Stdout: stdout, Stderr: io.Discard}}
	args := api.RunArgs{WorkspaceArg: thisFolder}
	args.Command = "echo x > a; echo up; sleep 60"
	_, err := op.Invoke(ctx, d.engine, request, api.VMRun, args)
	rig.Equal(t, "the code", errdefs.From(err).Code, api.CodeCancelled)
	rig.Eventually(t, "the changes are kept", func() bool { return len(d.host.Home.Items()) == 1 })
	rig.Equal(t, "the changes", d.diff(d.host.Home.Items()[0].ID), "added a")
}

// pendingReview returns the one request for approval as a person is shown it.
func (d *desk) pendingReview() approval.Request {
	d.t.Helper()
	requests, err := approval.In(d.host.Home).Waiting()
	rig.Must(d.t, err)
	rig.Equal(d.t, "requests", len(requests), 1)
	return requests[0]
}

func TestAPersonIsShownWhatAnApplyWillDo(t *testing.T) {
	d := newDesk(t, "echo old > a")
	agent := d.asAgent("sandbox")
	agent.create("task")
	refusedAt(agent, api.CodeWrongState, api.VMApply, api.ApplyArgs{Name: "task"})
	d.inGuest("task", "echo guest | tee a .envrc")
	refusedAt(d, api.CodeDenied, api.VMApply, api.ApplyArgs{Name: "task", Paths: []string{".envrc"}})
	d.onHost("echo mine > a")
	refusedAt(agent, api.CodeConflict, api.VMApply, api.ApplyArgs{Name: "task"})
	refusedAt(agent, api.CodeApprovalRequired, api.VMApply, api.ApplyArgs{Name: "task", Force: true})
	rig.Contains(t, d.pendingReview().Review.Summary,
		`YOUR OWN EDITS in "a"`, "1 file changed", `".envrc", which will not`)
}

func TestThePagesOfADiffAddUpToItsPatch(t *testing.T) {
	d := newDesk(t, "")
	d.create("task")
	d.inGuest("task", `seq 9000 > long; yes é | head -30000 | tr -d '\n' > wide
		for i in 1 2 3 4 5; do echo $i > $i; done`)
	whole := doAt(d, api.VMDiff, api.DiffArgs{Name: "task"})
	agent := d.asAgent("default")
	args := api.DiffArgs{Name: "task", Paging: api.Paging{Limit: 3}}
	var patch string
	var files int
	for {
		page := doAt(agent, api.VMDiff, args)
		rig.Equal(t, "the summary", page.Summary, whole.Summary)
		rig.Equal(t, "a page is small, and is text", len(page.Patch) <= 20_000 && utf8.ValidString(page.Patch), true)
		files += len(page.Files)
		patch += page.Patch
		if page.NextCursor == "" {
			break
		}
		args.Cursor = page.NextCursor
	}
	rig.Equal(t, "the files", files, 7)
	rig.Equal(t, "the patch", patch, whole.Patch)

	d.inGuest("task", "echo later > 1")
	refusedAt(agent, api.CodeWrongState, api.VMDiff, args)
	refusedAt(agent, api.CodeConflict, api.VMApply, api.ApplyArgs{Name: "task", Expect: whole.Digest})
}

func TestAnAgentGetsNoMoreThanItsProfileGives(t *testing.T) {
	d := newDesk(t, "echo old > a; echo key > hidden.key; mkdir ../other")
	hider := api.CreateArgs{Name: "hider"}
	hider.Mounts = []string{".:/work:ro"}
	hider.Hide = []string{"hidden.*"}
	doAt(d, api.VMCreate, hider)
	other := api.WorkspaceArg{Workspace: "../other"}
	doAt(d, api.VMCreate, api.CreateArgs{Name: "elsewhere", Start: true, WorkspaceArg: other})

	agent := d.asAgent("default")
	refusedAt(agent, api.CodeDenied, api.VMApply, api.ApplyArgs{Name: "elsewhere"})
	refusedAt(agent, api.CodeDenied, api.VMSync, api.SyncArgs{Name: "elsewhere"})
	rig.Equal(t, "the other folder's path", doAt(agent, api.VMInfo, api.InfoArgs{Name: "elsewhere"}).Workspace.Host, "")

	agent.create("task")
	doAt(d, api.VMSync, api.SyncArgs{Name: "task"})
	rig.Equal(t, "the agent's copy", d.inGuest("task", "ls; echo new | tee a hidden.key > /dev/null"), "a")
	applied := doAt(agent, api.VMApply, api.ApplyArgs{Name: "task"})
	rig.Equal(t, "the host", d.onHost("cat a hidden.key"), "new key")
	refusedAt(agent, api.CodeNotFound, api.VMDiff, api.DiffArgs{Name: applied.UndoID})
	refusedAt(d.asAgent("readonly"), api.CodeDenied, api.VMApply, api.ApplyArgs{Name: "task", DryRun: true})

	// A rule about a VM holds for what it has left in the trash.
	settings, err := os.ReadFile(d.host.Home.SettingsFile())
	rig.Must(t, err)
	settings = append(settings, "[profiles.default]\nask = ['vm_apply:task']\n"...)
	rig.Must(t, os.WriteFile(d.host.Home.SettingsFile(), settings, 0o600))
	refusedAt(agent, api.CodeApprovalRequired, api.VMApply, api.ApplyArgs{Name: applied.UndoID, Undo: true})
}
