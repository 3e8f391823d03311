package drivertest

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// rebases moves a guest's disk onto merged layers: while it runs, while it is paused after a save,
// and in a fork that has its first top layer still. The guest has the word "third", and is ended.
func (s suite) rebases(t *testing.T, g *guest, redirector hypervisor.Redirector) {
	dir := filepath.Dir(g.spec.Disks[0].Path)
	if redirector.Rebase(stepContext(t), 0, filepath.Join(dir, disk.NewOverlayName())) == nil {
		t.Error("the disk rests on a layer that does not exist")
	}
	g.mergeFrozenLayers(t)
	g.expectWord(t, "third")

	g.writeWord(t, "fourth")
	must(t, g.saver().Pause(stepContext(t)))
	g.save(t)
	g.mergeFrozenLayers(t)
	must(t, g.saver().Resume(stepContext(t)))
	g.expectWord(t, "fourth")

	// The three layers alone, in another folder, are the whole disk.
	g.writeWord(t, "fifth")
	moved := g.snapshot(t)
	chain := chainOf(t, moved.Disks[0].Path)
	if len(chain) != 3 {
		t.Fatalf("the chain is %v, want three layers", chain)
	}
	elsewhere := t.TempDir()
	for _, layer := range chain {
		must(t, os.Link(filepath.Join(dir, layer), filepath.Join(elsewhere, layer)))
	}
	fork := s.fork(t, withRoot(moved, filepath.Join(elsewhere, chain[0])))
	g.Kill()
	g.endsCleanly(t)
	must(t, os.RemoveAll(dir))
	fork.expectWord(t, "fifth")
	fork.mergeFrozenLayers(t)
	fork.expectWord(t, "fifth")
	fork.freesWhatItDiscards(t)
}

// mergeFrozenLayers puts the guest's disk on a copy of its frozen overlays. It then empties the old
// ones, so a driver that still read them would be found out.
func (g *guest) mergeFrozenLayers(t *testing.T) {
	t.Helper()
	top := g.spec.Disks[0].Path
	dir := filepath.Dir(top)
	before := chainOf(t, top)
	lowest := before[len(before)-1]
	replaced := before[1 : len(before)-1]
	merged, err := disk.Merge(stepContext(t), dir, replaced, lowest)
	must(t, err)
	must(t, g.Machine.(hypervisor.Redirector).Rebase(stepContext(t), 0, filepath.Join(dir, merged)))
	want := []string{before[0], merged, lowest}
	if after := chainOf(t, top); !slices.Equal(after, want) {
		t.Fatalf("the chain is %v, want %v", after, want)
	}
	for _, name := range replaced {
		must(t, os.Truncate(filepath.Join(dir, name), 0))
	}
}

// freesWhatItDiscards checks that the top layer gives the host back what the guest has no use for.
func (g *guest) freesWhatItDiscards(t *testing.T) {
	const ballast = 8 << 20
	storedSize := func() int64 {
		dir, top := filepath.Split(g.spec.Disks[0].Path)
		sizes, err := disk.StoredSizes(dir, []string{top})
		must(t, err)
		return sizes[0]
	}
	g.sh(t, "head -c "+strconv.Itoa(ballast)+" /dev/urandom >/ballast; sync")
	full := storedSize()
	g.sh(t, "rm /ballast; sync; fstrim /; sync")
	if freed := full - storedSize(); freed < ballast/2 {
		t.Errorf("discarding %d bytes freed %d", ballast, freed)
	}
}

func chainOf(t *testing.T, path string) []string {
	t.Helper()
	chain, err := disk.Chain(filepath.Split(path))
	must(t, err)
	return chain
}
