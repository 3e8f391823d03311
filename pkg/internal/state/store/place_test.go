package store_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// longName makes a home's path too long for a socket.
var longName = strings.Repeat("long", 25)

// running makes a VM that seems to run, with a socket that is served.
func running(t *testing.T, home store.Home, name string) *store.VM {
	t.Helper()
	sockets, err := home.SocketDir()
	rig.Must(t, err)
	dir := filepath.Join(sockets, "test-"+vm.NewID())
	rig.Must(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "socket"))
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	rig.Must(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour)))

	v := create(t, home, name)
	rig.Must(t, v.Update(func(r *store.Record) { r.Files.Writable = true }))
	supervise(t, v, store.Status{Socket: listener.Addr().String()})
	return v
}

func wantReachable(t *testing.T, home store.Home, name string) {
	t.Helper()
	v := find(t, home, name)
	rig.Equal(t, "state", v.Status.State, api.StateRunning)
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", v.Status.Socket)
	rig.Must(t, err)
	rig.Must(t, conn.Close())
}

func copyHome(t *testing.T, from store.Home, flags string) string {
	t.Helper()
	dir := filepath.Join(shortDir(t), "copy")
	if output, err := exec.CommandContext(t.Context(), "cp", flags, from.Dir, dir).CombinedOutput(); err != nil {
		t.Fatalf("cp: %v: %s", err, output)
	}
	return dir
}

func TestACopyLeavesItsOriginalAlone(t *testing.T) {
	for name, c := range map[string]struct {
		folder, flags string
		// unplaced is a home that only the first release has used.
		unplaced bool
	}{
		"sockets in the home":             {"home", "-a", false},
		"sockets in /tmp":                 {longName, "-a", false},
		"hard links":                      {"home", "-al", false},
		"hard links and sockets in /tmp":  {longName, "-al", false},
		"an old home":                     {"home", "-a", true},
		"an old home and sockets in /tmp": {longName, "-a", true},
	} {
		t.Run(name, func(t *testing.T) {
			original := openHome(t, filepath.Join(shortDir(t), c.folder))
			v := running(t, original, "box")
			if c.unplaced {
				rig.Must(t, os.Remove(original.Path("place.json")))
			}
			copied := openHome(t, copyHome(t, original, c.flags))

			twin := find(t, copied, "box")
			rig.Equal(t, "the state in the copy", twin.Status.State, api.StateCrashed)
			claim, err := twin.Claim(t.Context())
			rig.Must(t, err)
			defer claim.Close()
			rig.Must(t, os.WriteFile(twin.Path(twin.Files.Disk), []byte("written in the copy"), 0o600))
			rig.Must(t, twin.Destroy(t.Context()))
			clearAll(t, copied.Garbage(store.Retention{}))

			wantReachable(t, original, "box")
			rig.Equal(t, "the original's disk", read(t, v.Path(v.Files.Disk)), "disk of box")
		})
	}
}

func TestAMovedHomeReachesItsRunningVM(t *testing.T) {
	for name, folders := range map[string][]string{
		"short paths":          {"first", "second"},
		"to a long path":       {"first", longName},
		"from a long path":     {longName, "second"},
		"by way of a long one": {"first", longName, "third"},
	} {
		t.Run(name, func(t *testing.T) {
			parent := shortDir(t)
			home := openHome(t, filepath.Join(parent, folders[0]))
			running(t, home, "box")
			for _, folder := range folders[1:] {
				rig.Must(t, os.Rename(home.Dir, filepath.Join(parent, folder)))
				home = openHome(t, filepath.Join(parent, folder))
				rig.Must(t, find(t, home, "box").Update(func(r *store.Record) { r.Config.CPUs++ }))
				clearAll(t, home.Garbage(store.Retention{}))
				wantReachable(t, home, "box")
				removeLinksTo(t, home)
			}
		})
	}
}

// removeLinksTo has a home that is empty by the end of the test clear what it made in /tmp.
func removeLinksTo(t *testing.T, home store.Home) {
	t.Cleanup(func() {
		rig.Must(t, os.RemoveAll(home.Path("run")))
		clearAll(t, home.Garbage(store.Retention{}))
	})
}

func TestArrivalTellsAMoveFromACopyOnce(t *testing.T) {
	arrive := func(dir string) (told string) {
		err := store.Home{Dir: dir}.AdaptToPlace(t.Context(), func(former string, moved bool) {
			told = "a copy of " + former
			if moved {
				told = "moved from " + former
			}
		})
		rig.Must(t, err)
		return told
	}
	home := newHome(t)
	link := filepath.Join(shortDir(t), "link")
	rig.Must(t, os.Symlink(home.Dir, link))
	rig.Equal(t, "through a link", arrive(link), "")

	copied, carried := copyHome(t, home, "-a"), copyHome(t, home, "-a")
	rig.Equal(t, "a copy", arrive(copied), "a copy of "+home.Dir)
	rig.Equal(t, "the copy again", arrive(copied), "")

	rig.Must(t, os.Rename(home.Dir, home.Dir+"2"))
	rig.Equal(t, "a rename", arrive(home.Dir+"2"), "moved from "+home.Dir)
	rig.Equal(t, "a move to another file system", arrive(carried), "moved from "+home.Dir)
}

func TestHomesThatShareALogFolderKeepTheirLogsApart(t *testing.T) {
	t.Setenv("MIRAGE_LOG_DIR", t.TempDir())
	original := openHome(t, filepath.Join(shortDir(t), "home"))
	logs := create(t, original, "box").LogDir()
	run, err := tryCreate(t, original, store.Record{Role: store.Run}, "")
	rig.Must(t, err)
	rig.Must(t, os.Chtimes(run.LogDir(), time.Time{}, time.Now().Add(-time.Hour)))

	copied := openHome(t, copyHome(t, original, "-a"))
	twin := find(t, copied, "box")
	rig.Contains(t, twin.LogDir(), copied.Dir)
	rig.Must(t, twin.Destroy(t.Context()))
	for range 2 { // the first sweep removes the run, and the second would remove its logs
		clearAll(t, copied.Garbage(store.Retention{}))
	}
	rig.Equal(t, "the original's logs are there", exists(logs) && exists(run.LogDir()), true)

	rig.Must(t, os.Rename(original.Dir, original.Dir+"2"))
	rig.Equal(t, "the logs after a move", find(t, openHome(t, original.Dir+"2"), "box").LogDir(), logs)
}
