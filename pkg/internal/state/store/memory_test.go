//go:build linux

package store_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// guest stands in for the supervisor of a live VM with 1 MiB of RAM.
type guest struct {
	*store.VM
	t    *testing.T
	home store.Home
	// claim is closed to kill the supervisor.
	claim    *os.File
	content  []byte
	baseline *vm.Pages
}

func boot(t *testing.T, home store.Home, name string) *guest {
	v := create(t, home, name)
	claim := supervise(t, v, store.Status{})
	return &guest{VM: v, t: t, home: home, claim: claim, content: bytes.Repeat([]byte{1}, 1<<20)}
}

// change fills one of the 16 parts of the RAM with a new byte.
func (g *guest) change(part int) {
	const partSize = 64 << 10
	copy(g.content[part*partSize:], bytes.Repeat([]byte{g.content[part*partSize] + 1}, partSize))
}

// capture saves the guest in a stage, on top of its baseline.
func (g *guest) capture() (*store.Stage, vm.Bundle) {
	t := g.t
	stage, err := g.home.Stage()
	rig.Must(t, err)
	t.Cleanup(stage.Discard)
	rig.Must(t, store.Link(g.Dir, stage.Dir, g.Bundle))
	rig.Must(t, store.LinkExisting(g.LiveMemory().Baseline, stage.Dir, g.baseline.Files()))

	writer := ram.NewWriter(stage.Dir, int64(len(g.content)), g.baseline, ram.Origin{Unknown: true})
	for offset := 0; offset < len(g.content); offset += ram.PageSize {
		rig.Must(t, writer.Put(int64(offset), g.content[offset:offset+ram.PageSize]))
	}
	memory := &vm.Memory{State: vm.NewID() + ".state", Hardware: vm.Hardware{MemoryMB: 1}}
	memory.Pages, err = writer.Finish()
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(stage.Path(memory.State), []byte("devices"), 0o600))
	rig.Must(t, ram.SealState(t.Context(), stage.Dir, memory))

	g.baseline = memory.Pages
	rig.Must(t, g.LiveMemory().SetBaseline(stage.Dir, memory.Pages.Files()))
	bundle := g.Bundle
	bundle.Memory = memory
	return stage, bundle
}

func (g *guest) snapshot(name string) store.Frozen {
	stage, bundle := g.capture()
	snapshot, err := g.Snapshots().Put(g.t.Context(), stage, store.Frozen{Name: name, Bundle: bundle}, false)
	rig.Must(g.t, err)
	return snapshot
}

// fork returns a live VM that was restored from a snapshot. It maps a flat image if the snapshot has layers.
func fork(t *testing.T, home store.Home, snapshot store.Frozen, name string) *guest {
	g := boot(t, home, name)
	live := g.LiveMemory()
	pages := snapshot.Memory.Pages
	g.baseline = pages
	rig.Must(t, live.SetBaseline(snapshot.Dir, pages.Files()))
	if len(pages.Layers) == 0 {
		rig.Must(t, live.AddMapped(snapshot.Dir, pages.Files()))
		return g
	}
	rig.Must(t, live.AddMapped(snapshot.Dir, []string{pages.Image.Index}))
	mapped := filepath.Join(live.Mapped, "flat.ram")
	rig.Must(t, home.FlatImages().Build(t.Context(), snapshot.Dir, snapshot.Memory, mapped, 1<<30))
	return g
}

// end does what the supervisor does when the VM stops.
func (g *guest) end() {
	rig.Must(g.t, g.Update(func(r *store.Record) { r.Status = store.StatusAtRest(r.Bundle) }))
	g.LiveMemory().Remove()
	rig.Must(g.t, g.claim.Close())
}

func (g *guest) baselineFiles() int { return len(rig.Glob(g.t, g.LiveMemory().Baseline+"/*")) }

// flatten makes a flat image that no VM has mapped, and returns its content.
func flatten(t *testing.T, home store.Home, snapshot store.Frozen, limit int64) []byte {
	t.Helper()
	path := home.Path("mapped-by-the-test")
	rig.Must(t, home.FlatImages().Build(t.Context(), snapshot.Dir, snapshot.Memory, path, limit))
	content := read(t, path)
	rig.Must(t, os.Remove(path))
	return []byte(content)
}

func used(home store.Home) int64 { return new(hostfs.Meter).Add(home.Dir) }

func wantWhole(t *testing.T, snapshots ...store.Frozen) {
	t.Helper()
	for _, snapshot := range snapshots {
		rig.Must(t, new(ram.Verifier).Verify(t.Context(), snapshot.Dir, snapshot.Memory))
	}
}
