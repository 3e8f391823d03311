//go:build linux

package store_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// wantFreed checks that a purge frees just what its forecast says, and returns that.
func wantFreed(t *testing.T, home store.Home, forecast int64, purge func()) int64 {
	t.Helper()
	before := used(home)
	purge()
	rig.Equal(t, "the bytes freed", before-used(home), forecast)
	return forecast
}

func purgeSnapshot(g *guest, snapshot store.Frozen) int64 {
	g.t.Helper()
	return wantFreed(g.t, g.home, g.home.Forecast().OfSnapshot(snapshot), func() {
		rig.Must(g.t, g.Snapshots().RemoveEntry(g.t.Context(), snapshot))
	})
}

// purgeLive does what a forced purge does to a live VM.
func purgeLive(g *guest) {
	g.t.Helper()
	wantFreed(g.t, g.home, g.home.Forecast().OfVM(g.VM), func() {
		held := g.HeldMemory()
		g.end()
		rig.Must(g.t, g.Destroy(g.t.Context()))
		held.Release()
	})
}

func TestPurgesInAnyOrderFreeWhatWasForecastAndHarmNothing(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			home := newHome(t)
			g := boot(t, home, "box")
			var snapshots []store.Frozen
			var purges []func()
			for i := range 4 {
				g.change(i)
				snapshot := g.snapshot(fmt.Sprint("s", i))
				snapshots = append(snapshots, snapshot)
				forked := fork(t, home, snapshot, fmt.Sprint("fork", i))
				purges = append(purges, func() { purgeLive(forked) }, func() {
					purgeSnapshot(g, snapshot)
					snapshots = slices.DeleteFunc(snapshots, func(s store.Frozen) bool { return s.ID == snapshot.ID })
				})
			}
			for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(purges)) {
				purges[i]()
				wantWhole(t, snapshots...)
			}
			rig.Equal(t, "files in the baseline", g.baselineFiles(), 0)
			rig.Equal(t, "flat images", home.FlatImages().Count(), 0)
			wantWhole(t, g.snapshot("afterwards"))
		})
	}
}

func TestAPurgeLeavesTheBaselineWhatOthersHold(t *testing.T) {
	home := newHome(t)
	g, second := layered(t, home)
	flatten(t, home, second, 1<<30)

	freed := purgeSnapshot(g, second)
	rig.Equal(t, "it frees the flat image and the layer", freed > 1<<20+64<<10, true)
	third := g.snapshot("third")
	rig.Equal(t, "the image of the next save", third.Memory.Pages.Image, second.Memory.Pages.Image)
	rig.Equal(t, "that save is right", string(flatten(t, home, third, 1<<30)) == string(g.content), true)
}

func TestTheTrashKeepsAMemoryUntilItIsPurged(t *testing.T) {
	for name, purge := range map[string]func(*testing.T, store.Home, store.Item){
		"by hand":   func(t *testing.T, _ store.Home, item store.Item) { rig.Must(t, item.Purge(t.Context())) },
		"by expiry": func(t *testing.T, home store.Home, _ store.Item) { clearAll(t, home.Garbage(store.Retention{})) },
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t)
			g, second := layered(t, home)
			flatten(t, home, second, 1<<30)
			item, err := g.TrashSnapshot(t.Context(), second)
			rig.Must(t, err)
			rig.Equal(t, "files in the baseline", g.baselineFiles(), 4)

			wantFreed(t, home, home.Forecast().OfFolders(item.Dir()), func() { purge(t, home, item) })
			rig.Equal(t, "files in the baseline afterwards", g.baselineFiles(), 2)
			rig.Equal(t, "flat images", home.FlatImages().Count(), 0)
		})
	}
}

func TestPurgingAVMFreesTheBaselinesOfItsForks(t *testing.T) {
	home := newHome(t)
	g, second := layered(t, home)
	forks := []*guest{fork(t, home, second, "a"), fork(t, home, second, "b")}
	_, err := g.TrashSnapshot(t.Context(), second)
	rig.Must(t, err)

	purgeLive(g)
	for _, forked := range forks {
		rig.Equal(t, "only the mapped index is in the baseline", forked.baselineFiles(), 1)
		mapped := read(t, filepath.Join(forked.LiveMemory().Mapped, "flat.ram"))
		rig.Equal(t, "the fork keeps what it has mapped", mapped == string(g.content), true)
	}
}

func TestForecastsOfSeveralPurgesAddUp(t *testing.T) {
	home := newHome(t)
	g, _ := layered(t, home)
	snapshots := g.Snapshots().List()
	forecast := home.Forecast()
	var together, alone int64
	for _, snapshot := range snapshots {
		alone += forecast.Alone().OfSnapshot(snapshot)
		together += forecast.OfSnapshot(snapshot)
	}
	rig.Equal(t, "the shared image counts only for both", together-alone >= 1<<20, true)
	wantFreed(t, home, together, func() {
		for _, snapshot := range snapshots {
			rig.Must(t, g.Snapshots().RemoveEntry(t.Context(), snapshot))
		}
	})
}

func TestOnlyASpareAmongScratchVMsTakesTheCacheWithIt(t *testing.T) {
	for role, filesLeft := range map[store.Role]int{store.Run: 2, store.Helper: 2, store.Spare: 0} {
		t.Run(string(role), func(t *testing.T) {
			home := newHome(t)
			g := boot(t, home, "box")
			stage, bundle := g.capture()
			scratch, claim, err := home.Create(t.Context(), stage, store.Record{Role: role, Bundle: bundle})
			rig.Must(t, err)
			defer claim.Close()
			rig.Must(t, scratch.Destroy(t.Context()))
			rig.Equal(t, "files in the baseline", g.baselineFiles(), filesLeft)
		})
	}
}

func TestAFailedCopyLeavesNoPagesInTheBaseline(t *testing.T) {
	home := newHome(t)
	g := boot(t, home, "box")
	first := g.snapshot("first")
	before := used(home)
	g.change(0)
	stage, _ := g.capture()

	stage.PurgeIfFailed(nil)
	rig.Equal(t, "files in the baseline after a success", g.baselineFiles(), 4)
	stage.PurgeIfFailed(syscall.ENOSPC)
	rig.Equal(t, "the space in use after a failure", used(home), before)
	wantWhole(t, first)
}

func TestASweepFreesAnUnsharedBaselineAfterAnHour(t *testing.T) {
	home := newHome(t)
	g := boot(t, home, "box")
	first := g.snapshot("first")
	g.change(0)
	stage, _ := g.capture()
	stage.Discard()
	age := func() {
		rig.Must(t, os.Chtimes(g.LiveMemory().Baseline, time.Time{}, time.Now().Add(-61*time.Minute)))
	}
	rig.Equal(t, "garbage at first", len(home.Garbage(store.Retention{})), 0)
	rig.Equal(t, "what prune --all would drop", len(home.MemoryCache()), 1)

	age()
	stage, _ = g.capture()
	stage.Discard()
	rig.Equal(t, "garbage after a save with no change", len(home.Garbage(store.Retention{})), 0)

	age()
	garbage := home.Garbage(store.Retention{})
	wantFreed(t, home, home.Forecast().OfGarbage(garbage), func() { clearAll(t, garbage) })
	rig.Equal(t, "the image and its index stay", g.baselineFiles(), 2)
	wantWhole(t, first)
}

func TestASweepFindsWhatAKilledSupervisorHadMapped(t *testing.T) {
	home := newHome(t)
	g, second := layered(t, home)
	forked := fork(t, home, second, "fork")
	purgeSnapshot(g, second)
	// It was killed after it had recorded the end, so no claim takes it for a crash.
	rig.Must(t, forked.Update(func(r *store.Record) { r.Status = store.StatusAtRest(r.Bundle) }))
	rig.Equal(t, "garbage while it lives", len(home.Garbage(store.Retention{})), 0)
	rig.Must(t, forked.claim.Close())

	garbage := home.Garbage(store.Retention{})
	freed := wantFreed(t, home, home.Forecast().OfGarbage(garbage), func() { clearAll(t, garbage) })
	rig.Equal(t, "the flat image is freed", freed >= 1<<20, true)
}

func TestABaselineThatCannotBeSetKeepsNoOldFiles(t *testing.T) {
	home := newHome(t)
	g := boot(t, home, "box")
	first := g.snapshot("first")
	err := g.LiveMemory().SetBaseline(first.Dir, []string{"absent.ram"})
	rig.Equal(t, "it fails", os.IsNotExist(err), true)
	rig.Equal(t, "files in the baseline", g.baselineFiles(), 0)
}

func TestAPurgeLooksOnlyAtLiveVMs(t *testing.T) {
	home := newHome(t)
	marks := func() int { return len(rig.Glob(t, home.Path("baselines", "*"))) }
	g, second := layered(t, home)
	forked := fork(t, home, second, "fork")
	rig.Equal(t, "marks of two live VMs", marks(), 2)
	g.end()
	rig.Equal(t, "marks after one has ended", marks(), 1)

	rig.Must(t, os.RemoveAll(forked.Dir))
	clearAll(t, home.Garbage(store.Retention{}))
	rig.Equal(t, "marks after the other has vanished", marks(), 0)
}
