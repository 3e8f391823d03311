package workspace_test

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// pair is a workspace whose guest is a real agent, with a folder of the test's as its copy.
type pair struct {
	t           gittest.T
	home        store.Home
	vm          *store.VM
	agent       *agentclient.Client
	host, guest string
	cache       string
	// hidden and mounts are those of each later call.
	hidden []string
	mounts []vm.Mount
}

// bench has what the pairs of one test share.
type bench struct {
	dir   string
	home  store.Home
	agent *agentclient.Client
}

func newBench(t *testing.T) bench {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("MIRAGE_HOME", filepath.Join(dir, "home"))
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", "")
	home, err := store.Open()
	rig.Must(t, err)
	return bench{dir: dir, home: home, agent: agenttest.Start(t)}
}

func must(t gittest.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// pairOf returns a workspace of the host folder, which has not been filled yet.
func (b bench) pairOf(t gittest.T, host string) *pair {
	t.Helper()
	stage, err := b.home.Stage()
	must(t, err)
	defer stage.Discard()
	record := store.Record{Name: "vm-" + vm.NewID()}
	record.Config.DiskMB = 64
	v, claim, err := b.home.Create(t.Context(), stage, record)
	must(t, err)
	must(t, claim.Close())
	guest := gittest.Folder(t, b.dir, "")
	return &pair{t: t, home: b.home, vm: v, agent: b.agent, host: host, guest: guest, cache: guest + ".cache"}
}

// newPair returns the workspace of a folder in which the script has run.
func newPair(t *testing.T, script string, exclude ...string) *pair {
	t.Helper()
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, script))
	p.fill(exclude...)
	return p
}

func (p *pair) openRecord(record vm.Workspace) *workspace.Workspace {
	p.t.Helper()
	config := p.vm.Config
	config.Mounts = p.mounts
	opened, err := workspace.Open(workspace.Options{
		Home:        p.home,
		Record:      record,
		Dir:         p.vm.Dir,
		Config:      config,
		Hidden:      p.hidden,
		Credentials: []string{".env", "*.pem"},
		GuestCache:  p.cache,
	})
	must(p.t, err)
	return opened
}

func (p *pair) open() *workspace.Workspace {
	p.t.Helper()
	must(p.t, p.vm.Reload())
	return p.openRecord(*p.vm.Workspace)
}

func (p *pair) fill(exclude ...string) (notices []string) {
	p.t.Helper()
	w := p.openRecord(vm.Workspace{Host: p.host, Guest: p.guest, Exclude: exclude})
	defer w.Close()
	survey, err := w.Survey(p.t.Context())
	must(p.t, err)
	notices, err = w.Fill(p.t.Context(), p.agent, p.vm, survey)
	must(p.t, err)
	return notices
}

func (p *pair) onHost(script string) string  { p.t.Helper(); return gittest.Sh(p.t, p.host, script) }
func (p *pair) inGuest(script string) string { p.t.Helper(); return gittest.Sh(p.t, p.guest, script) }

func (p *pair) selection(paths []string) workspace.Selection {
	p.t.Helper()
	selection, err := workspace.Select(*p.vm.Workspace, paths)
	must(p.t, err)
	return selection
}

func (p *pair) changes(w *workspace.Workspace, paths ...string) workspace.Changes {
	p.t.Helper()
	changes, err := w.GuestChanges(p.t.Context(), p.agent, p.selection(paths))
	must(p.t, err)
	return changes
}

// listed puts changes on one line, as in "modified a, renamed b c".
func listed(t gittest.T, changes workspace.Changes) string {
	t.Helper()
	rows, _, err := changes.Describe()
	must(t, err)
	var items []string
	for _, row := range rows {
		items = append(items, strings.Join(strings.Fields(string(row.Change)+" "+row.OldPath+" "+row.Path), " "))
	}
	return strings.Join(items, ", ")
}

func (p *pair) diff(paths ...string) string {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	return listed(p.t, p.changes(w, paths...))
}

// keep puts the guest's changes in the trash.
func (p *pair) keep() store.Item {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	item, err := w.Keep(p.changes(w), p.vm)
	must(p.t, err)
	return item
}

func (p *pair) storedDiff(item store.Item, paths ...string) string {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	changes, err := w.StoredChanges(item, p.selection(paths))
	must(p.t, err)
	return listed(p.t, changes)
}

// result is an outcome whose changes can be read after its workspace is closed.
type result struct {
	workspace.Outcome
	files string
	err   error
}

func (p *pair) resultOf(outcome workspace.Outcome, err error) result {
	p.t.Helper()
	return result{Outcome: outcome, files: listed(p.t, outcome.Changes), err: err}
}

func (p *pair) tryApply(ctx context.Context, options workspace.ApplyOptions, paths ...string) result {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	options.VM = p.vm
	options.Source = store.ChangeSource{ID: p.vm.ID, VM: p.vm.Name}
	return p.resultOf(w.Apply(ctx, p.changes(w, paths...), options))
}

func (p *pair) apply() result {
	p.t.Helper()
	applied := p.tryApply(p.t.Context(), workspace.ApplyOptions{})
	must(p.t, applied.err)
	return applied
}

func (p *pair) tryUndo(id string, force bool, paths ...string) result {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	items := p.home.Items()
	i := slices.IndexFunc(items, func(item store.Item) bool { return item.ID == id })
	if i < 0 {
		p.t.Fatalf("the trash has no item %q", id)
	}
	options := workspace.ApplyOptions{VM: p.vm, Force: force}
	return p.resultOf(w.Undo(p.t.Context(), items[i], p.selection(paths), options))
}

func (p *pair) trySync(force bool) result {
	p.t.Helper()
	w := p.open()
	defer w.Close()
	return p.resultOf(w.Sync(p.t.Context(), p.agent, p.vm, workspace.SyncOptions{Force: force}))
}

func (p *pair) sync() result {
	p.t.Helper()
	synced := p.trySync(false)
	must(p.t, synced.err)
	return synced
}

// node is a file or a link. An executable file's content is as it is, and a link's is its target.
type node struct {
	content string
	mode    fs.FileMode
}

// tree has all the files and links of a folder, but for those in a .git.
type tree map[string]node

func readTree(t gittest.T, dir string) tree {
	t.Helper()
	found := tree{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path+"/", "/.git/") {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		read := func(path string) (string, error) {
			content, err := os.ReadFile(path)
			return string(content), err
		}
		if info.Mode().Type() == fs.ModeSymlink {
			read = os.Readlink
		}
		content, err := read(path)
		found[path[len(dir)+1:]] = node{content: content, mode: info.Mode()}
		return err
	}))
	return found
}

func (tr tree) paths() string { return strings.Join(slices.Sorted(maps.Keys(tr)), " ") }

func sameTree(t gittest.T, what string, got, want tree) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}
