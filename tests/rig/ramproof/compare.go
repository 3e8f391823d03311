package ramproof

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/savedram"
)

// Pair is two snapshots from one pause.
type Pair struct{ Direct, Migrated Snapshot }

// CompareWithFullSave holds a direct save that builds on earlier ones to a whole image by migration.
// The VM must have been saved or restored before. It is left paused.
func (g *Guest) CompareWithFullSave() Pair {
	g.t.Helper()
	pair := g.compareInOnePause(func(direct Snapshot) Snapshot {
		return g.migrate(direct.Memory.Pages.Image)
	})
	rig.Equal(g.t, "the full save has layers", pair.Migrated.hasLayers(), false)
	rig.Equal(g.t, "the two share an image", pair.sharesImage(), false)
	return pair
}

// compareLayerByMigration holds a migration that builds on earlier saves to a direct save. A full save
// cannot serve here: a guest runs for an instant between a migration and the next save, and after a
// full save there is nothing left to store.
func (g *Guest) compareLayerByMigration() Pair {
	g.t.Helper()
	pair := g.compareInOnePause(func(direct Snapshot) Snapshot {
		layers := direct.Memory.Pages.Layers
		return g.migrate(layers[len(layers)-1])
	})
	rig.Equal(g.t, "the two share an image", pair.sharesImage(), true)
	return pair
}

func (p Pair) sharesImage() bool { return p.Direct.Memory.Pages.Image == p.Migrated.Memory.Pages.Image }

// compareInOnePause pauses the guest, saves it directly and then with migrate, and wants the same from both.
//
// A serial port moves data in and out of the RAM of a paused guest, and then the two rightly differ.
// Each such move changes the port's own state too. A pause in which that has changed proves nothing, and
// is done again. In any other, no byte may differ.
func (g *Guest) compareInOnePause(migrate func(direct Snapshot) Snapshot) Pair {
	g.t.Helper()
	const attempts = 5
	for range attempts {
		g.host.home.Run("pause", g.Name)
		direct := g.Snapshot()
		rig.Equal(g.t, "the direct save has layers", direct.hasLayers(), true)
		migrated := migrate(direct)
		difference := g.host.compare(direct, migrated)
		if slices.ContainsFunc(difference.Devices, isSerialPort) {
			g.t.Logf("the serial port moved data during the pause: %+v", difference)
			g.resume()
			continue
		}
		difference.Devices = slices.DeleteFunc(difference.Devices, isClock)
		if len(difference.Blocks) > 0 || len(difference.Devices) > 0 {
			g.t.Fatalf("a direct save and a migration of %s differ: %+v", g.Name, difference)
		}
		return Pair{Direct: direct, Migrated: migrated}
	}
	g.t.Fatalf("the serial port moved data in each of %d pauses", attempts)
	return Pair{}
}

// resume lets a paused guest carry on, and checks that the saves have done it no harm.
func (g *Guest) resume() {
	g.t.Helper()
	g.host.home.Run("resume", g.Name)
	g.WantIntact()
}

func isSerialPort(device string) bool { return strings.Contains(device, "virtio-console") }

// isClock is true of the devices that follow the host's time while the guest is paused.
func isClock(device string) bool { return device == "mc146818rtc#0" || device == "pl031#0" }

func (h Host) compare(a, b Snapshot) savedram.Difference {
	h.t.Helper()
	return rig.Decode[savedram.Difference](h.t, h.run(h.probe, "compare", a.dir, b.dir))
}
