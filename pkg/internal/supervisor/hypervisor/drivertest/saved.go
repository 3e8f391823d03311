package drivertest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// savedMemory follows a machine, its forks and their forks. Each has a word in
// its memory and on its disk that must stay its own.
func (s suite) savedMemory(t *testing.T) {
	source := s.start(t, s.freshSpec(t))
	if !source.saves() {
		source.refusesToSave(t)
		source.Kill()
		source.endsCleanly(t)
		return
	}
	source.sh(t, "mkdir /memory && mount -t tmpfs none /memory && head -c 8000000 /dev/urandom >/memory/noise && md5sum /memory/noise >/memory/sum")
	source.remember(t, "first")
	first := source.snapshot(t)
	source.remember(t, "second")
	second := source.snapshot(t)
	source.remember(t, "third")

	t.Run("a failed save leaves a machine that resumes", source.survivesFailedSaves)
	t.Run("a paused machine saves twice", func(t *testing.T) {
		check(t, source.saver().Pause(patient(t)))
		source.save(t)
		again := source.save(t)
		check(t, source.saver().Resume(patient(t)))
		s.fork(t, again).recall(t, "third")
	})
	t.Run("forks keep their changes to themselves", func(t *testing.T) {
		one := s.fork(t, first)
		one.recall(t, "first")
		one.remember(t, "changed")
		s.fork(t, first).recall(t, "first")
		one.recall(t, "changed")
		source.recall(t, "third")
	})
	t.Run("a fork can be forked", func(t *testing.T) {
		child := s.fork(t, second)
		child.recall(t, "second")
		child.remember(t, "inherited")
		saved := child.snapshot(t)
		child.Kill()
		child.endsCleanly(t)
		grandchild := s.fork(t, saved)
		grandchild.recall(t, "inherited")
		grandchild.survivesAReboot(t)
	})
	t.Run("damaged memory is refused", func(t *testing.T) { s.refusesDamage(t, first) })
	if redirector, ok := source.Machine.(hypervisor.Redirector); ok {
		t.Run("shorten", func(t *testing.T) { s.shortens(t, source, redirector) })
	}
}

func (g *guest) remember(t *testing.T, word string) {
	t.Helper()
	g.sh(t, "echo "+word+" | tee /memory/word >/word")
	check(t, g.agent.Sync(patient(t)))
}

func (g *guest) recall(t *testing.T, word string) {
	t.Helper()
	g.expect(t, "md5sum -c /memory/sum >&2 && echo 1 >/proc/sys/vm/drop_caches && cat /memory/word /word", word+"\n"+word)
}

func (g *guest) saves() bool {
	_, isSaver := g.Machine.(hypervisor.Saver)
	return isSaver && g.host.CannotSave == ""
}

// refusesToSave holds a Saver to the word of a host that cannot save.
func (g *guest) refusesToSave(t *testing.T) {
	saver, ok := g.Machine.(hypervisor.Saver)
	if !ok {
		return
	}
	check(t, saver.Pause(patient(t)))
	if err := saver.Save(patient(t), *placeForMemory(t.TempDir())); !isUnsupported(err) {
		t.Errorf("the host says %q, and a save answers %v", g.host.CannotSave, err)
	}
	check(t, saver.Resume(patient(t)))
	g.expect(t, "echo unharmed", "unharmed")
}

func (g *guest) saver() hypervisor.Saver { return g.Machine.(hypervisor.Saver) }

// snapshot returns a spec that restores the guest as it is now, with a frozen disk.
func (g *guest) snapshot(t *testing.T) hypervisor.Spec {
	t.Helper()
	if preparer, ok := g.Machine.(hypervisor.SavePreparer); ok {
		preparer.PrepareSave(patient(t))
	}
	check(t, g.saver().Pause(patient(t)))
	saved := g.save(t)
	check(t, g.saver().Resume(patient(t)))
	return saved
}

func (g *guest) save(t *testing.T) hypervisor.Spec {
	t.Helper()
	frozen, next := g.spec.Disks[0].Path, thaw(t, g.host, g.spec.Disks[0].Path)
	if g.host.Overlays {
		check(t, g.Machine.(hypervisor.Redirector).Redirect(patient(t), next))
		g.spec = withRoot(g.spec, next)
	} else {
		frozen = next
	}
	saved := withRoot(g.spec, frozen)
	saved.Restore = placeForMemory(t.TempDir())
	check(t, g.saver().Save(patient(t), *saved.Restore))
	return saved
}

func placeForMemory(dir string) *hypervisor.SavedMemory {
	return &hypervisor.SavedMemory{State: filepath.Join(dir, "state,1"), RAM: filepath.Join(dir, "ram,1")}
}

// thaw returns a new disk with the content of another, in the same folder.
func thaw(t *testing.T, host vm.Hypervisor, path string) string {
	t.Helper()
	dir, name := filepath.Split(path)
	if !host.Overlays {
		clone := filepath.Join(dir, disk.NewRawName())
		check(t, hostfs.Clone(path, clone))
		return clone
	}
	size, err := disk.Size(path)
	check(t, err)
	overlay := filepath.Join(dir, disk.NewOverlayName())
	check(t, disk.NewOverlay(overlay, name, size))
	return overlay
}

func (s suite) thawed(t *testing.T, saved hypervisor.Spec) hypervisor.Spec {
	t.Helper()
	host, err := s.newDriver().Probe(t.Context(), saved.Hardware)
	check(t, err)
	return withRoot(saved, thaw(t, host, saved.Disks[0].Path))
}

func (s suite) fork(t *testing.T, saved hypervisor.Spec) *guest {
	t.Helper()
	return s.start(t, s.thawed(t, saved))
}

func (g *guest) survivesFailedSaves(t *testing.T) {
	check(t, g.saver().Pause(patient(t)))
	if g.saver().Save(patient(t), *placeForMemory(filepath.Join(t.TempDir(), "missing"))) == nil {
		t.Error("saved into a folder that does not exist")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := g.saver().Save(cancelled, *placeForMemory(t.TempDir())); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled save: %v", err)
	}
	check(t, g.saver().Resume(patient(t)))
	g.recall(t, "third")
}

func (s suite) refusesDamage(t *testing.T, saved hypervisor.Spec) {
	state, err := os.ReadFile(saved.Restore.State)
	check(t, err)
	for name, content := range map[string][]byte{"cut short": state[:len(state)/2], "no state": []byte("no state"), "missing": nil} {
		spec := s.thawed(t, saved)
		spec.Restore = &hypervisor.SavedMemory{State: filepath.Join(t.TempDir(), "state"), RAM: saved.Restore.RAM}
		if content != nil {
			check(t, os.WriteFile(spec.Restore.State, content, 0o600))
		}
		if err := s.refuse(patient(t), t, spec); !errors.Is(err, hypervisor.ErrRestore) {
			t.Errorf("%s: got %v, want ErrRestore", name, err)
		}
	}
}

// shortens proves that the top and the lowest layer alone, in another folder,
// are the whole disk.
func (s suite) shortens(t *testing.T, g *guest, redirector hypervisor.Redirector) {
	for range 2 {
		check(t, redirector.Shorten(patient(t)))
	}
	g.recall(t, "third")
	moved := g.snapshot(t)
	dir, top := filepath.Split(moved.Disks[0].Path)
	chain, err := disk.Chain(dir, top)
	check(t, err)
	if len(chain) != 2 {
		t.Fatalf("the chain is %v, want two layers", chain)
	}
	elsewhere := t.TempDir()
	for _, layer := range chain {
		check(t, os.Link(filepath.Join(dir, layer), filepath.Join(elsewhere, layer)))
	}
	g.Kill()
	g.endsCleanly(t)
	check(t, os.RemoveAll(dir))
	s.fork(t, withRoot(moved, filepath.Join(elsewhere, top))).recall(t, "third")
}
