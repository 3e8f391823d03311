//go:build linux

package store_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// layered returns a guest and its second snapshot, which has a layer.
func layered(t *testing.T, home store.Home) (*guest, store.Frozen) {
	g := boot(t, home, "box")
	g.snapshot("first")
	g.change(0)
	second := g.snapshot("second")
	rig.Equal(t, "layers", len(second.Memory.Pages.Layers), 1)
	return g, second
}

func hasFlatImage(home store.Home, snapshot store.Frozen) bool {
	return exists(home.FlatImages().FolderOf(snapshot.Memory))
}

func TestForksShareOneFlatImageOfTheWholeMemory(t *testing.T) {
	home := newHome(t)
	g, snapshot := layered(t, home)
	rig.Equal(t, "there is one beforehand", home.FlatImages().Link(snapshot.Dir, snapshot.Memory, home.Path("early")), false)

	var images []os.FileInfo
	for _, name := range []string{"a", "b"} {
		path := filepath.Join(fork(t, home, snapshot, name).LiveMemory().Mapped, "flat.ram")
		rig.Equal(t, "it has the guest's RAM", read(t, path) == string(g.content), true)
		info, err := os.Stat(path)
		rig.Must(t, err)
		images = append(images, info)
	}
	rig.Equal(t, "they are one file", os.SameFile(images[0], images[1]), true)
}

func TestASpoiledFlatImageIsMadeAgain(t *testing.T) {
	for name, spoil := range map[string]func(image string) error{
		"written to": func(image string) error { return os.WriteFile(image, make([]byte, 1<<20), 0o600) },
		"cut short":  func(image string) error { return os.Truncate(image, 4096) },
		"missing":    os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t)
			g, snapshot := layered(t, home)
			flatten(t, home, snapshot, 1<<30)
			rig.Must(t, spoil(filepath.Join(home.FlatImages().FolderOf(snapshot.Memory), "image")))

			rig.Equal(t, "the content is right", bytes.Equal(flatten(t, home, snapshot, 1<<30), g.content), true)
			rig.Equal(t, "the cache has it", home.FlatImages().Link(snapshot.Dir, snapshot.Memory, home.Path("again")), true)
		})
	}
}

func TestADamagedLayerGivesNoFlatImage(t *testing.T) {
	home := newHome(t)
	_, snapshot := layered(t, home)
	layer := snapshot.Memory.Pages.Layers[0]
	rig.Must(t, os.WriteFile(filepath.Join(snapshot.Dir, layer.Data), make([]byte, layer.Size), 0o600))

	err := home.FlatImages().Build(t.Context(), snapshot.Dir, snapshot.Memory, home.Path("mapped"), 1<<30)
	rig.Equal(t, "it is reported as damage", errors.Is(err, ram.ErrDamaged), true)
	rig.Equal(t, "what is left", home.FlatImages().Count()+len(rig.Glob(t, home.Path("tmp", "*"))), 0)
}

func TestTheLeastRecentlyUsedFlatImageMakesRoom(t *testing.T) {
	home := newHome(t)
	g, early := layered(t, home)
	g.change(1)
	unused := g.snapshot("unused")
	g.change(2)
	late := g.snapshot("late")

	const roomForTwo = 5 << 19
	for i, snapshot := range []store.Frozen{early, unused} {
		flatten(t, home, snapshot, roomForTwo)
		age := time.Duration(2-i) * time.Minute
		rig.Must(t, os.Chtimes(home.FlatImages().FolderOf(snapshot.Memory), time.Time{}, time.Now().Add(-age)))
	}
	flatten(t, home, early, roomForTwo)
	flatten(t, home, late, roomForTwo)
	rig.Equal(t, "the one that was used again stays", hasFlatImage(home, early), true)
	rig.Equal(t, "the unused one stays", hasFlatImage(home, unused), false)

	flatten(t, home, unused, 0)
	rig.Equal(t, "images in a cache of no size", home.FlatImages().Count(), 1)
}

func TestASweepFindsUnusableFlatImages(t *testing.T) {
	for name, spoil := range map[string]func(snapshotDir, folder string) error{
		"its memory has gone":    func(snapshotDir, _ string) error { return os.RemoveAll(snapshotDir) },
		"the host has restarted": func(_, folder string) error { return os.Rename(folder, folder+"0") },
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t)
			_, snapshot := layered(t, home)
			flatten(t, home, snapshot, 1<<30)
			rig.Equal(t, "garbage while it is usable", len(home.Garbage(store.Retention{})), 0)

			rig.Must(t, spoil(snapshot.Dir, home.FlatImages().FolderOf(snapshot.Memory)))
			clearAll(t, home.Garbage(store.Retention{}))
			rig.Equal(t, "flat images", home.FlatImages().Count(), 0)
		})
	}
}
