package store_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// shortDir returns a folder in which a home keeps its sockets to itself.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "s") //nolint:usetesting // its path has the test's long name
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(dir)) })
	return dir
}

func newHome(t *testing.T) store.Home {
	t.Setenv("MIRAGE_LOG_DIR", "")
	return openHome(t, filepath.Join(shortDir(t), "home"))
}

// openHome does what every command begins with.
func openHome(t *testing.T, dir string) store.Home {
	t.Helper()
	t.Setenv("MIRAGE_HOME", dir)
	home, err := store.Open()
	rig.Must(t, err)
	rig.Must(t, home.AdaptToPlace(t.Context(), func(string, bool) {}))
	return home
}

// tryCreate makes a stopped VM whose disk holds content.
func tryCreate(t *testing.T, home store.Home, record store.Record, content string) (*store.VM, error) {
	stage, err := home.Stage()
	if err != nil {
		return nil, err
	}
	defer stage.Discard()
	record.Files.Disk = disk.NewRawName()
	if err := os.WriteFile(stage.Path(record.Files.Disk), []byte(content), 0o600); err != nil {
		return nil, err
	}
	v, claim, err := home.Create(t.Context(), stage, record)
	if err != nil {
		return nil, err
	}
	return v, claim.Close()
}

func create(t *testing.T, home store.Home, name string) *store.VM {
	t.Helper()
	v, err := tryCreate(t, home, store.Record{Name: name}, "disk of "+name)
	rig.Must(t, err)
	return v
}

func find(t *testing.T, home store.Home, name string) *store.VM {
	t.Helper()
	v, err := home.Find(name)
	rig.Must(t, err)
	return v
}

// supervise does to a VM's record and claim what a supervisor does. Closing the result is its death.
func supervise(t *testing.T, v *store.VM, status store.Status) *os.File {
	t.Helper()
	claim, err := v.Claim(t.Context())
	rig.Must(t, err)
	t.Cleanup(func() { _ = claim.Close() })
	status.State = api.StateRunning
	rig.Must(t, v.Update(func(r *store.Record) { r.Status = status }))
	return claim
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func wantError(t *testing.T, err error, code api.Code, words ...string) {
	t.Helper()
	if !errdefs.Is(err, code) {
		t.Fatalf("got %v, want an error of the class %s", err, code)
	}
	rig.Contains(t, err.Error()+" "+errdefs.From(err).Hint, words...)
}

func clearAll(t *testing.T, garbage []store.Garbage) {
	t.Helper()
	for _, one := range garbage {
		rig.Must(t, one.Clear(t.Context()))
	}
}

func TestAVMIsFoundByNameInAnyCaseOrByID(t *testing.T) {
	home := newHome(t)
	v := create(t, home, "Box")
	for _, name := range []string{"Box", "bOX", v.ID, v.ID[:store.MinIDPrefix]} {
		rig.Equal(t, name, find(t, home, name).ID, v.ID)
	}
	for _, name := range []string{"boxx", "", "..", "../names/box", v.ID[:store.MinIDPrefix-1]} {
		_, err := home.Find(name)
		wantError(t, err, api.CodeNotFound)
	}
}

func TestOfManyCreatesOfOneNameOneWins(t *testing.T) {
	home := newHome(t)
	const makers = 8
	results := make(chan error)
	for range makers {
		go func() {
			_, err := tryCreate(t, home, store.Record{Name: "box"}, "")
			results <- err
		}()
	}
	refused := 0
	for range makers {
		if err := <-results; err != nil {
			wantError(t, err, api.CodeAlreadyExists)
			refused++
		}
	}
	rig.Equal(t, "refusals", refused, makers-1)
	rig.Equal(t, "VMs", len(home.List()), 1)
	rig.Equal(t, "stages", len(rig.Glob(t, home.Path("tmp", "*"))), 0)
}

func TestUpdatesAtOnceAllCount(t *testing.T) {
	home := newHome(t)
	create(t, home, "box")
	const writers = 8
	results := make(chan error)
	for range writers {
		v := find(t, home, "box")
		go func() { results <- v.Update(func(r *store.Record) { r.Config.CPUs++ }) }()
	}
	for range writers {
		rig.Must(t, <-results)
	}
	rig.Equal(t, "the count", find(t, home, "box").Config.CPUs, writers)
}

func TestTheClaimTellsALiveVMFromACrashedOne(t *testing.T) {
	home := newHome(t)
	claim := supervise(t, create(t, home, "box"), store.Status{})
	v := find(t, home, "box")
	_, err := v.Claim(t.Context())
	rig.Equal(t, "claiming a live VM", err, store.ErrLive)

	rig.Must(t, claim.Close())
	rig.Equal(t, "state", find(t, home, "box").Status.State, api.StateCrashed)
	claim, err = v.Claim(t.Context())
	rig.Must(t, err)
	defer claim.Close()
	rig.Equal(t, "state under the new claim", find(t, home, "box").Status.State, api.StateCrashed)
}

func TestABrokenRecordHidesNoOtherAndIsLeftAlone(t *testing.T) {
	for text, code := range map[string]api.Code{
		"":                             api.CodeCorrupt,
		`{"format": 1, "id": "other"}`: api.CodeCorrupt,
		`{"format": 99}`:               api.CodeUnsupported,
	} {
		home := newHome(t)
		create(t, home, "sound")
		record := create(t, home, "broken").Path("vm.json")
		rig.Must(t, os.WriteFile(record, []byte(text), 0o600))

		rig.Equal(t, "VMs", len(home.List()), 2)
		v := find(t, home, "broken")
		rig.Equal(t, "state", v.Status.State, api.StateBroken)
		wantError(t, v.Update(func(*store.Record) {}), code)
		v.RemoveUnusedFiles()
		clearAll(t, home.Garbage(store.Retention{}))
		rig.Equal(t, "the record", read(t, record), text)
		rig.Equal(t, "disks", len(rig.Glob(t, v.Path("*.raw"))), 1)
		rig.Must(t, v.Trash(t.Context()))
	}
}

func TestTidyRemovesOnlyUnnamedBundleFiles(t *testing.T) {
	v := create(t, newHome(t), "box")
	kept := map[string]bool{disk.NewRawName(): false, ".partial-1": false, "notes.txt": true, v.Files.Disk: true}
	for name := range kept {
		rig.Must(t, os.WriteFile(v.Path(name), nil, 0o600))
	}
	v.RemoveUnusedFiles()
	for name, want := range kept {
		rig.Equal(t, name+" is there", exists(v.Path(name)), want)
	}
}

func snapshot(t *testing.T, home store.Home, v *store.VM, name string) (store.Frozen, error) {
	stage, err := home.Stage()
	rig.Must(t, err)
	defer stage.Discard()
	rig.Must(t, store.Link(v.Dir, stage.Dir, v.Bundle))
	return v.Snapshots().Put(t.Context(), stage, store.Frozen{Name: name, Bundle: v.Bundle}, false)
}

func TestASnapshotComesBackFromTheTrash(t *testing.T) {
	home := newHome(t)
	v := create(t, home, "box")
	first, err := snapshot(t, home, v, "First")
	rig.Must(t, err)
	_, err = snapshot(t, home, v, "first")
	wantError(t, err, api.CodeAlreadyExists)

	item, err := v.TrashSnapshot(t.Context(), first)
	rig.Must(t, err)
	_, err = snapshot(t, home, v, "first")
	rig.Must(t, err)
	_, err = v.RecoverSnapshot(t.Context(), item, item.Name)
	wantError(t, err, api.CodeAlreadyExists, "another name")

	recovered, err := v.RecoverSnapshot(t.Context(), item, "old")
	rig.Must(t, err)
	rig.Equal(t, "its disk", read(t, filepath.Join(recovered.Dir, recovered.Files.Disk)), "disk of box")
	rig.Equal(t, "snapshots", slices.Equal(v.Snapshots().Names(), []string{"first", "old"}), true)
	rig.Equal(t, "items", len(home.Items()), 0)
}
