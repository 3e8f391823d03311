package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

const testDiskSize = 8 << 20

// frozenDisk is a chain in which each overlay has data of its own, and overwrites some of the last.
type frozenDisk struct {
	t   *testing.T
	dir string
	// layers are top first.
	layers []string
	serial int
}

func newFrozenDisk(t *testing.T, overlays int) *frozenDisk {
	d := &frozenDisk{t: t, dir: t.TempDir(), layers: []string{disk.NewRawName()}}
	rig.Must(t, os.WriteFile(filepath.Join(d.dir, d.layers[0]), make([]byte, testDiskSize), 0o600))
	d.add(overlays)
	return d
}

func (d *frozenDisk) run(program string, args ...string) {
	d.t.Helper()
	cmd := exec.CommandContext(d.t.Context(), program, args...)
	cmd.Dir = d.dir
	if output, err := cmd.CombinedOutput(); err != nil {
		d.t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

func (d *frozenDisk) add(overlays int) {
	for range overlays {
		d.serial++
		name := disk.NewOverlayName()
		rig.Must(d.t, disk.NewOverlay(filepath.Join(d.dir, name), d.layers[0], testDiskSize))
		d.run("qemu-io", "-f", "qcow2", "-t", "unsafe", "-c",
			fmt.Sprintf("write -P %d %dk 128k", d.serial, 64*d.serial), name)
		d.layers = slices.Insert(d.layers, 0, name)
	}
}

// beginMerge copies the uppermost layers.
func (d *frozenDisk) beginMerge(count int) *merge {
	m := &merge{stage: &store.Stage{Dir: d.t.TempDir()}}
	rig.Must(d.t, m.take(d.dir, d.layers[:count], d.layers[count]))
	rig.Must(d.t, m.copyPending(d.t.Context()))
	return m
}

func (d *frozenDisk) catchUp(m *merge) {
	rig.Must(d.t, m.takeNewer(d.dir, d.layers))
	rig.Must(d.t, m.copyPending(d.t.Context()))
}

func (d *frozenDisk) commit(m *merge) {
	d.catchUp(m)
	path, err := m.linkInto(d.dir)
	rig.Must(d.t, err)
	d.moveOnto(filepath.Base(path))
}

// moveOnto makes top the disk, after checking that it reads the same. It removes the old layers.
func (d *frozenDisk) moveOnto(top string) {
	d.run("qemu-img", "compare", "-f", "qcow2", "-F", "qcow2", d.layers[0], top)
	chain, err := disk.Chain(d.dir, top)
	rig.Must(d.t, err)
	for _, name := range d.layers {
		if !slices.Contains(chain, name) {
			rig.Must(d.t, os.Remove(filepath.Join(d.dir, name)))
		}
	}
	d.layers = chain
}

func TestAMergeCatchesUpWithLaterSnapshots(t *testing.T) {
	d := newFrozenDisk(t, 5)
	m := d.beginMerge(4)
	d.add(3)
	d.catchUp(m)
	d.add(2)
	d.commit(m)
	rig.Equal(t, "three copies, an overlay and the raw layer", len(d.layers), 5)
}

func TestALargeMergeOutlastsASmallOneAboveIt(t *testing.T) {
	d := newFrozenDisk(t, 4)
	large := d.beginMerge(4)
	d.add(3)
	d.catchUp(large)
	d.commit(d.beginMerge(3))
	d.add(1)
	d.commit(large)
	rig.Equal(t, "two copies and the raw layer", len(d.layers), 3)
}

func TestASmallMergeGivesWayToALargeOneBelowIt(t *testing.T) {
	d := newFrozenDisk(t, 4)
	large := d.beginMerge(4)
	d.add(3)
	small := d.beginMerge(3)
	d.commit(large)
	if err := small.takeNewer(d.dir, d.layers); !errors.Is(err, errOvertaken) {
		t.Errorf("got %v", err)
	}
}

func TestAStartMergesOnlyAnOverdueChain(t *testing.T) {
	s := &Supervisor{life: t.Context(), log: zap.NewNop()}
	d := newFrozenDisk(t, overdueDepth-1)
	thaw := func() {
		top, err := s.thawOverlay(d.dir, d.layers[0], testDiskSize, true)
		rig.Must(t, err)
		d.moveOnto(top)
	}
	thaw()
	rig.Equal(t, "layers", len(d.layers), overdueDepth+1)
	thaw()
	rig.Equal(t, "the top, the merged and the raw layer", len(d.layers), 3)
}
