package store_test

import (
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// TestMain makes property tests repeatable and quick. The flags still choose otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "20", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// modelVM is what the store must say of one VM.
type modelVM struct {
	id, name, content string
	trashed           bool
}

// model is a home, and the simplest account of what is in it.
type model struct {
	test *testing.T
	home store.Home
	vms  []*modelVM
	made int
}

var someName = rapid.SampledFrom([]string{"a", "A", "b", "B", "c"})

func TestNamesTrashAndRecoveryFollowTheModel(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		m := &model{test: t, home: newHome(t)}
		r.Repeat(map[string]func(*rapid.T){
			"create":         m.create,
			"rename":         m.rename,
			"trash":          m.trash,
			"crash in trash": m.crashInTrash,
			"crash in claim": m.crashBeforeCommit,
			"recover":        m.recover,
			"destroy":        m.destroy,
			"sweep":          m.sweep,
			"":               m.check,
		})
	})
}

func must(r *rapid.T, err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (m *model) holderOf(name string) *modelVM {
	for _, v := range m.vms {
		if !v.trashed && strings.EqualFold(v.name, name) {
			return v
		}
	}
	return nil
}

// named checks the outcome of giving v a name, and reports whether it got it.
func (m *model) named(r *rapid.T, v *modelVM, name string, err error) bool {
	if holder := m.holderOf(name); holder != nil && holder != v {
		if !errdefs.Is(err, api.CodeAlreadyExists) {
			r.Fatalf("taking the name of %s: got %v", holder.name, err)
		}
		return false
	}
	must(r, err)
	v.name, v.trashed = name, false
	return true
}

// pick draws a VM that is in the trash, or one that is not.
func (m *model) pick(r *rapid.T, trashed bool) (*modelVM, *store.VM) {
	fitting := slices.DeleteFunc(slices.Clone(m.vms), func(v *modelVM) bool { return v.trashed != trashed })
	if len(fitting) == 0 {
		r.Skip("there is no such VM")
	}
	v := fitting[rapid.IntRange(0, len(fitting)-1).Draw(r, "vm")]
	return v, m.load(r, v)
}

func (m *model) load(r *rapid.T, v *modelVM) *store.VM {
	if v.trashed {
		found, err := store.FindTrashed(m.home.Trashed(), v.id)
		must(r, err)
		return found.VM
	}
	found, err := m.home.Find(v.name)
	must(r, err)
	return found
}

func (m *model) create(r *rapid.T) {
	m.made++
	name, v := someName.Draw(r, "name"), &modelVM{content: strconv.Itoa(m.made)}
	made, err := tryCreate(m.test, m.home, store.Record{Name: name}, v.content)
	if m.named(r, v, name, err) {
		v.id = made.ID
		m.vms = append(m.vms, v)
	}
}

func (m *model) rename(r *rapid.T) {
	v, stored := m.pick(r, false)
	name := someName.Draw(r, "name")
	old := v.name
	undo, err := stored.Rename(r.Context(), name)
	if m.named(r, v, name, err) && rapid.Bool().Draw(r, "undo") {
		m.named(r, v, old, undo())
	}
}

func (m *model) trash(r *rapid.T) {
	v, stored := m.pick(r, false)
	must(r, stored.Trash(r.Context()))
	v.trashed = true
}

// crashInTrash ends a deletion just after its commit, so the name's link stays.
func (m *model) crashInTrash(r *rapid.T) {
	v, stored := m.pick(r, false)
	must(r, os.Rename(stored.Dir, m.home.Path("trash", v.id)))
	v.trashed = true
}

// crashBeforeCommit ends a rename or a recovery when it has only linked the name.
func (m *model) crashBeforeCommit(r *rapid.T) {
	v, _ := m.pick(r, rapid.Bool().Draw(r, "trashed"))
	name := someName.Draw(r, "name")
	if m.holderOf(name) != nil {
		r.Skip("the name is taken")
	}
	link := m.home.Path("names", strings.ToLower(name))
	must(r, os.RemoveAll(link))
	must(r, os.Symlink(v.id, link))
}

func (m *model) recover(r *rapid.T) {
	v, stored := m.pick(r, true)
	name := someName.Draw(r, "name")
	m.named(r, v, name, store.Trashed{VM: stored}.Recover(r.Context(), name, 0))
}

func (m *model) destroy(r *rapid.T) {
	v, stored := m.pick(r, rapid.Bool().Draw(r, "trashed"))
	must(r, stored.Destroy(r.Context()))
	m.vms = slices.DeleteFunc(m.vms, func(other *modelVM) bool { return other == v })
}

func (m *model) sweep(*rapid.T) {
	clearAll(m.test, m.home.Garbage(store.Retention{Trash: time.Hour}))
}

func (m *model) check(r *rapid.T) {
	if got := len(m.home.List()) + len(m.home.Trashed()); got != len(m.vms) {
		r.Fatalf("the home has %d VMs, and the model %d", got, len(m.vms))
	}
	for _, v := range m.vms {
		stored := m.load(r, v)
		got := modelVM{stored.ID, stored.Name, read(m.test, stored.Path(stored.Files.Disk)), v.trashed}
		if got != *v {
			r.Fatalf("got %+v, want %+v", got, *v)
		}
	}
	for _, name := range []string{"a", "b", "c"} {
		if isFree := m.home.CheckFree(name) == nil; isFree != (m.holderOf(name) == nil) {
			r.Fatalf("%s is free: %t", name, isFree)
		}
	}
	rig.Equal(m.test, "stages", len(rig.Glob(m.test, m.home.Path("tmp", "*"))), 0)
}
