package ramproof

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/savedram"
)

// Source is the snapshots of a booted guest, from which the other kinds of guest start.
type Source struct {
	// Plain and Layered were taken while it ran. The first is just an image.
	Plain, Layered Snapshot
	paused         Pair
}

// ProveBooted checks the saves of a guest that has booted and has not been saved yet. It is left paused.
func (g *Guest) ProveBooted() Source {
	g.t.Helper()
	var source Source
	source.Plain = g.Snapshot()
	rig.Equal(g.t, "the first save has layers", source.Plain.hasLayers(), false)
	g.WantIntact()
	source.Layered = g.Snapshot()
	rig.Equal(g.t, "the second save has layers", source.Layered.hasLayers(), true)
	source.paused = g.CompareWithFullSave()
	return source
}

// WantBusyDisplay fails unless the memory of an x86 guest's display has changed between its saves. That
// also shows that the comparison sees the blocks outside the main RAM.
func (h Host) WantBusyDisplay(source Source) {
	h.t.Helper()
	changed := slices.Sorted(maps.Keys(h.compare(source.Plain, source.Layered).Blocks))
	rig.Contains(h.t, strings.Join(changed, " "), "bochs-display-vram")
}

// Case is a check that starts a guest of its own from a Source.
type Case struct {
	Name  string
	prove func(Host, Source)
}

// Run runs the case as a subtest.
func (c Case) Run(h Host, source Source) {
	h.t.Run(c.Name, func(t *testing.T) { c.prove(h.In(t), source) })
}

// A direct save skips the pages that are as the hypervisor found them at its start. So there is a
// case for each way in which a guest comes by its RAM.
var (
	PlainFork = Case{"a fork of a plain image", provePlainFork}
	FlatFork  = Case{"a fork of a flat image", proveFlatFork}
	Resumed   = Case{"a resumed guest whose layers were replayed", proveResumed}
	Migration = Case{"a migration that builds on earlier saves", proveMigration}

	Cases = []Case{PlainFork, FlatFork, Resumed, Migration}
)

func provePlainFork(h Host, source Source) {
	g := h.Fork("plain", source.Plain)
	defer g.Remove()
	g.wantMapped(source.Plain.Memory.Pages.Image.Data)
	g.Snapshot()
	g.CompareWithFullSave()
}

func proveFlatFork(h Host, source Source) {
	g := h.Fork("flat", source.paused.Direct)
	defer g.Remove()
	g.Snapshot()
	g.CompareWithFullSave()

	// What the fork started with must be what the full save of its source has.
	report := h.run(h.probe, "compare-image", source.paused.Migrated.dir, g.flatImage())
	if difference := rig.Decode[savedram.Difference](h.t, report); len(difference.Blocks) > 0 {
		h.t.Fatalf("the flat image differs from the full save: %+v", difference)
	}
}

func proveResumed(h Host, source Source) {
	g := h.Fork("resumed", source.Layered)
	defer g.Remove()
	h.home.Run("suspend", g.Name)
	suspended := Snapshot{Record: h.readRecord(filepath.Join(g.Dir, "vm.json"))}
	rig.Equal(h.t, "the suspended memory has layers", suspended.hasLayers(), true)
	h.home.Run("start", g.Name)
	g = h.adoptRestored(g.Name)
	g.wantMapped(suspended.Memory.Pages.Image.Data)
	g.Snapshot()
	g.CompareWithFullSave()
}

func proveMigration(h Host, source Source) {
	g := h.Fork("migrated", source.Layered)
	defer g.Remove()
	pair := g.compareLayerByMigration()
	h.Fork("of-migrated", pair.Migrated).Remove()
}
