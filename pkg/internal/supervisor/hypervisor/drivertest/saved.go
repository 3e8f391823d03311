package drivertest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// savedMemory follows a machine, its forks and their forks. Each has a word in its memory
// and on its disk that must stay its own. The sub-tests share the source machine: all but
// the last leave it running, with the word "third".
func (s suite) savedMemory(t *testing.T) {
	source := s.start(t, s.freshSpec(t))
	if !source.canSave() {
		source.refusesToSave(t)
		source.Kill()
		source.endsCleanly(t)
		return
	}
	source.sh(t, "mkdir /memory && mount -t tmpfs none /memory && "+
		"head -c 8000000 /dev/urandom >/memory/noise && md5sum /memory/noise >/memory/sum")
	source.writeWord(t, "first")
	first := source.snapshot(t)
	source.writeWord(t, "second")
	second := source.snapshot(t)
	source.writeWord(t, "third")

	t.Run("a failed save leaves a machine that resumes", source.survivesFailedSaves)
	t.Run("a paused machine saves twice", func(t *testing.T) {
		must(t, source.saver().Pause(stepContext(t)))
		source.save(t)
		again := source.save(t)
		must(t, source.saver().Resume(stepContext(t)))
		s.fork(t, again).expectWord(t, "third")
	})
	t.Run("forks keep their changes to themselves", func(t *testing.T) {
		one := s.fork(t, first)
		one.expectWord(t, "first")
		one.writeWord(t, "changed")
		s.fork(t, first).expectWord(t, "first")
		one.expectWord(t, "changed")
		source.expectWord(t, "third")
	})
	t.Run("a fork can be forked", func(t *testing.T) {
		child := s.fork(t, second)
		child.expectWord(t, "second")
		child.writeWord(t, "inherited")
		saved := child.snapshot(t)
		child.Kill()
		child.endsCleanly(t)
		grandchild := s.fork(t, saved)
		grandchild.expectWord(t, "inherited")
		grandchild.survivesAReboot(t)
	})
	t.Run("damaged memory is refused", func(t *testing.T) { s.refusesDamage(t, first) })
	if redirector, ok := source.Machine.(hypervisor.Redirector); ok {
		t.Run("rebase", func(t *testing.T) { s.rebases(t, source, redirector) })
	}
}

// writeWord puts a word in the guest's memory and on its disk.
func (g *guest) writeWord(t *testing.T, word string) {
	t.Helper()
	g.sh(t, "echo "+word+" | tee /memory/word >/word")
	must(t, g.agent.Sync(stepContext(t)))
}

// expectWord checks that the guest's memory is undamaged, and that it and the disk have the word.
func (g *guest) expectWord(t *testing.T, word string) {
	t.Helper()
	const command = "md5sum -c /memory/sum >&2 && " +
		"echo 1 >/proc/sys/vm/drop_caches && cat /memory/word /word"
	g.expect(t, command, word+"\n"+word)
}

func (g *guest) canSave() bool {
	_, isSaver := g.Machine.(hypervisor.Saver)
	return isSaver && g.probed.CannotSave == ""
}

// refusesToSave checks that Save fails harmlessly where the probe said that it cannot work.
func (g *guest) refusesToSave(t *testing.T) {
	saver, ok := g.Machine.(hypervisor.Saver)
	if !ok {
		return
	}
	must(t, saver.Pause(stepContext(t)))
	if err := saver.Save(stepContext(t), g.newTarget(t)); !isUnsupported(err) {
		t.Errorf("the host says %q, and a save answers %v", g.probed.CannotSave, err)
	}
	must(t, saver.Resume(stepContext(t)))
	g.expect(t, "echo unharmed", "unharmed")
}

func (g *guest) saver() hypervisor.Saver { return g.Machine.(hypervisor.Saver) }

// snapshot returns a spec that restores the guest as it is now, with a frozen disk.
func (g *guest) snapshot(t *testing.T) hypervisor.Spec {
	t.Helper()
	target := g.newTarget(t)
	if pageSaver, ok := g.Machine.(hypervisor.PageSaver); ok {
		must(t, pageSaver.CopyAhead(stepContext(t), target))
	}
	must(t, g.saver().Pause(stepContext(t)))
	saved := g.saveTo(t, target)
	must(t, g.saver().Resume(stepContext(t)))
	return saved
}

// save is snapshot for a guest that is paused already, and stays so.
func (g *guest) save(t *testing.T) hypervisor.Spec {
	t.Helper()
	return g.saveTo(t, g.newTarget(t))
}

func (g *guest) saveTo(t *testing.T, target hypervisor.SaveTarget) hypervisor.Spec {
	t.Helper()
	current := g.spec.Disks[0].Path
	copied := thaw(t, g.probed, current)
	frozen := copied
	if g.probed.Overlays {
		// The guest moves on to the new overlay, which freezes the disk below it.
		must(t, g.Machine.(hypervisor.Redirector).Redirect(stepContext(t), 0, copied))
		g.spec = withRoot(g.spec, copied)
		frozen = current
	}
	saved := withRoot(g.spec, frozen)
	must(t, g.saver().Save(stepContext(t), target))
	saved.Restore = &hypervisor.SavedMemory{State: target.State}
	if target.RAM != nil {
		pages, err := target.RAM.Finish()
		must(t, err)
		g.lastSave = &ram.Saved{Dir: filepath.Dir(target.State), Pages: *pages}
		saved.Restore.RAM = filepath.Join(g.lastSave.Dir, pages.Image.Data)
		saved.Restore.Patches = g.lastSave.Patches
	}
	return saved
}

// newTarget returns a target that builds on the guest's last save, in a folder that lasts as long as the guest.
func (g *guest) newTarget(t *testing.T) hypervisor.SaveTarget {
	t.Helper()
	// The commas test a driver's quoting.
	dir, err := os.MkdirTemp(filepath.Dir(g.spec.Lock.Name()), "save,")
	must(t, err)
	target := hypervisor.SaveTarget{State: filepath.Join(dir, "state,1")}
	if _, ok := g.Machine.(hypervisor.PageSaver); !ok {
		return target
	}
	var earlier *vm.Pages
	if g.lastSave != nil {
		earlier = &g.lastSave.Pages
		for _, name := range earlier.Files() {
			must(t, os.Link(filepath.Join(g.lastSave.Dir, name), filepath.Join(dir, name)))
		}
	}
	origin := ram.Origin{Unknown: g.spec.Restore != nil}
	target.RAM = ram.NewWriter(dir, int64(g.spec.Hardware.MemoryMB)<<20, earlier, origin)
	t.Cleanup(target.RAM.Discard)
	return target
}

// thaw returns a new disk with the content of another, in the same folder.
func thaw(t *testing.T, host vm.Hypervisor, path string) string {
	t.Helper()
	dir, name := filepath.Split(path)
	if !host.Overlays {
		clone := filepath.Join(dir, disk.NewRawName())
		must(t, hostfs.Clone(path, clone))
		return clone
	}
	size, err := disk.Size(path)
	must(t, err)
	overlay := filepath.Join(dir, disk.NewOverlayName())
	must(t, disk.NewOverlay(overlay, name, size))
	return overlay
}

func (s suite) thawed(t *testing.T, saved hypervisor.Spec) hypervisor.Spec {
	t.Helper()
	host, err := s.newDriver().Probe(t.Context(), saved.Hardware)
	must(t, err)
	return withRoot(saved, thaw(t, host, saved.Disks[0].Path))
}

func (s suite) fork(t *testing.T, saved hypervisor.Spec) *guest {
	t.Helper()
	return s.start(t, s.thawed(t, saved))
}

func (g *guest) survivesFailedSaves(t *testing.T) {
	must(t, g.saver().Pause(stepContext(t)))
	nowhere := g.newTarget(t)
	must(t, os.RemoveAll(filepath.Dir(nowhere.State)))
	if g.saver().Save(stepContext(t), nowhere) == nil {
		t.Error("saved into a folder that does not exist")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	err := g.saver().Save(cancelled, g.newTarget(t))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled save: %v", err)
	}
	must(t, g.saver().Resume(stepContext(t)))
	g.expectWord(t, "third")
}

func (s suite) refusesDamage(t *testing.T, saved hypervisor.Spec) {
	state, err := os.ReadFile(saved.Restore.State)
	must(t, err)
	damaged := map[string][]byte{
		"cut short": state[:len(state)/2],
		"no state":  []byte("no state"),
		"missing":   nil,
	}
	for name, content := range damaged {
		spec := s.thawed(t, saved)
		spec.Restore = &hypervisor.SavedMemory{
			State: filepath.Join(t.TempDir(), "state"),
			RAM:   saved.Restore.RAM,
		}
		if content != nil {
			must(t, os.WriteFile(spec.Restore.State, content, 0o600))
		}
		if err := s.failToStart(stepContext(t), t, spec); !errors.Is(err, hypervisor.ErrRestore) {
			t.Errorf("%s: got %v, want ErrRestore", name, err)
		}
	}
	if saved.Restore.RAM == "" {
		return
	}
	// A read that fails may work the next time, so the caller must not give the memory up.
	unreadable := *saved.Restore
	unreadable.Patches = func(func(int64, []byte) error) error { return syscall.EIO }
	spec := s.thawed(t, saved)
	spec.Restore = &unreadable
	if err := s.failToStart(stepContext(t), t, spec); !errors.Is(err, syscall.EIO) {
		t.Errorf("pages that cannot be read: got %v", err)
	}
}
