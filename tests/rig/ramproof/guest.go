package ramproof

import (
	"crypto/rand"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/savedram"
)

// Guest is a running VM whose memory, disk, network, display and agent are busy.
type Guest struct {
	rig.VM
	host Host
	t    *testing.T
}

// Snapshot is a snapshot with a memory.
type Snapshot struct {
	// source is what `mirage clone` calls it.
	source string
	dir    string
	savedram.Record
}

func (s Snapshot) hasLayers() bool { return len(s.Memory.Pages.Layers) > 0 }

// WantIntact waits until each kind of work has gone once round its data, and fails if any was wrong.
func (g *Guest) WantIntact() {
	g.t.Helper()
	verdict := g.host.home.Run("exec", g.Name, "--timeout", "5m", "--", "cat /run/verdict")
	rig.Equal(g.t, "the data in "+g.Name, verdict, "intact\n")
}

// StopWork leaves the guest idle.
func (g *Guest) StopWork() { g.host.home.Sh(g.Name, "kill $(cat /run/probe.pid)") }

// Remove deletes the VM, which would otherwise keep a processor busy.
func (g *Guest) Remove() { g.host.home.Run("rm", "--force", "--purge", g.Name) }

// Snapshot takes a snapshot by the direct route.
func (g *Guest) Snapshot() Snapshot {
	g.t.Helper()
	return g.SnapshotSlowly("")
}

// SnapshotSlowly takes a snapshot by migration, for which the supervisor's log must give this reason.
// With no reason, it must not be a migration.
func (g *Guest) SnapshotSlowly(reason string) Snapshot {
	g.t.Helper()
	name := "s" + strings.ToLower(rand.Text()[:8])
	g.host.home.Run("snapshot", g.Name, name)
	snapshot := Snapshot{source: g.Name + "@" + name, dir: filepath.Join(g.Dir, "snapshots", name)}
	snapshot.Record = g.host.readRecord(filepath.Join(snapshot.dir, "bundle.json"))

	saves := strings.Split(string(g.host.run("cat", g.LogPath)), `"msg":"captured"`)
	_, complaint, isSlow := strings.Cut(saves[len(saves)-2], "saving the slow way")
	if isSlow != (reason != "") || !strings.Contains(complaint, reason) {
		g.t.Fatalf("want the reason %q for a migration, and the log has %q", reason, complaint)
	}
	return snapshot
}

// migrate takes a snapshot by migration. The named files first leave the baseline, so it cannot build on them.
func (g *Guest) migrate(without ...savedram.PageFile) Snapshot {
	g.t.Helper()
	var paths []string
	for _, file := range without {
		paths = append(paths, filepath.Join(g.Dir, "baseline", file.Data))
	}
	g.host.run("rm", paths...)
	g.host.home.Run("config", "set", "direct_save", "false")
	defer g.host.home.Run("config", "set", "direct_save", "true")
	return g.SnapshotSlowly("direct_save is off")
}

func (h Host) readRecord(path string) savedram.Record {
	h.t.Helper()
	return rig.Decode[savedram.Record](h.t, h.run("cat", path))
}

// Fork starts a VM from a snapshot, and checks that its memory and its disk are from one instant.
func (h Host) Fork(name string, of Snapshot) *Guest {
	h.t.Helper()
	h.home.Run("clone", of.source, name, "--start")
	return h.adoptRestored(name)
}

func (h Host) adoptRestored(name string) *Guest {
	h.t.Helper()
	vm := h.home.Info(name)
	if !vm.Restored {
		h.t.Fatalf("%s has booted: %q\n%s", name, vm.Notices, h.run("cat", vm.LogPath))
	}
	return h.adopt(vm)
}

// flatImage is the path of the flat image that the VM has mapped, if it has.
func (g *Guest) flatImage() string { return filepath.Join(g.Dir, "mapped", "flat.ram") }

// wantMapped fails unless the VM's RAM began as this file of its folder "mapped".
func (g *Guest) wantMapped(file string) {
	g.t.Helper()
	mapped := strings.Fields(string(g.host.run("ls", filepath.Join(g.Dir, "mapped"))))
	images := slices.DeleteFunc(mapped, func(name string) bool { return filepath.Ext(name) != ".ram" })
	rig.Equal(g.t, "the mapped image", strings.Join(images, " "), file)
}
