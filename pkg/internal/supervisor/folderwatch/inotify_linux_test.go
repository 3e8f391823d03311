package folderwatch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func newWatcher(t *testing.T) *Watcher {
	w := New("")
	t.Cleanup(w.Close)
	return w
}

func add(t *testing.T, w *Watcher, dir string, id ID) bool {
	t.Helper()
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(fd)
	return w.Add(fd, id)
}

// watched returns a new folder that w watches as id.
func watched(t *testing.T, w *Watcher, id ID) string {
	t.Helper()
	dir := t.TempDir()
	if !add(t, w, dir, id) {
		t.Fatalf("cannot watch %s", dir)
	}
	return dir
}

func expect(t *testing.T, w *Watcher, want ...Event) {
	t.Helper()
	got, lost := w.Drain()
	if lost || !slices.Equal(got, want) {
		t.Fatalf("got %v, lost %v; want %v", got, lost, want)
	}
}

var one, two = ID{1, 1}, ID{1, 2}

func TestEachChangeIsInTheNextDrain(t *testing.T) {
	w := newWatcher(t)
	first, second := watched(t, w, one), watched(t, w, two)

	must(t, os.WriteFile(first+"/a", []byte("x"), 0o600))
	expect(t, w, Event{one, "a", Appeared}, Event{one, "a", Content}, Event{one, "a", Closed})
	_, err := os.ReadFile(first + "/a")
	must(t, err)
	expect(t, w)
	must(t, os.Chmod(first+"/a", 0o400))
	must(t, os.Chmod(first, 0o750))
	expect(t, w, Event{one, "a", Attributes}, Event{one, "", Attributes})
	must(t, os.Rename(first+"/a", second+"/b"))
	expect(t, w, Event{one, "a", Vanished | Moved}, Event{two, "b", Appeared | Moved})
	must(t, os.RemoveAll(second))
	expect(t, w, Event{two, "b", Vanished}, Event{two, "", Vanished}, Event{two, "", Unwatched})

	must(t, os.Mkdir(first+"/before", 0o700))
	w.Remove(one)
	must(t, os.Mkdir(first+"/after", 0o700))
	expect(t, w)
}

func TestADeletedFileIsSilent(t *testing.T) {
	w := newWatcher(t)
	file, err := os.Create(watched(t, w, one) + "/a")
	must(t, err)
	must(t, os.Remove(file.Name()))
	_, err = file.WriteString("x")
	must(t, err)
	must(t, file.Close())
	expect(t, w, Event{one, "a", Appeared}, Event{one, "a", Vanished})
}

func TestANewFolderWithAnOldNumberIsWatched(t *testing.T) {
	w := newWatcher(t)
	w.budget = &budget{free: 1}
	must(t, os.Remove(watched(t, w, one)))
	dir := watched(t, w, one)
	expect(t, w)
	must(t, os.Mkdir(dir+"/a", 0o700))
	expect(t, w, Event{one, "a", Appeared})
}

func TestAnEmptyDrainAllocatesNothing(t *testing.T) {
	w := newWatcher(t)
	watched(t, w, one)
	if count := testing.AllocsPerRun(100, func() { w.Drain() }); count != 0 {
		t.Errorf("%v allocations", count)
	}
}

func TestABurstArrivesWholeOrIsLost(t *testing.T) {
	w := newWatcher(t)
	dir := watched(t, w, one)
	must(t, os.Mkdir(dir+"/0", 0o700))
	must(t, os.Mkdir(dir+"/1", 0o700))
	w.Drain()
	burst := func(count int) ([]Event, bool) {
		for i := range count { // two names in turn, since the kernel merges equal neighbours
			must(t, os.Chmod(dir+"/"+strconv.Itoa(i%2), 0o700))
		}
		return w.Drain()
	}
	if events, lost := burst(5000); lost || len(events) != 5000 {
		t.Errorf("%d events of 5000, lost %v", len(events), lost)
	}
	if events, lost := burst(2 * maxEvents); !lost {
		t.Errorf("%d events of %d, and none lost", len(events), 2*maxEvents)
	}
}

func TestWaitTakesNothingAndEndsWithClose(t *testing.T) {
	w := newWatcher(t)
	dir := watched(t, w, one)
	done := make(chan error)
	go func() { done <- w.Wait() }()
	expect(t, w)
	must(t, os.Mkdir(dir+"/a", 0o700))
	must(t, <-done)
	must(t, w.Wait())
	expect(t, w, Event{one, "a", Appeared})

	go func() { done <- w.Wait() }()
	w.Close()
	if <-done == nil || w.Wait() == nil || add(t, w, dir, two) {
		t.Error("a closed watcher still works")
	}
	expect(t, w)
}

func TestWatchersShareABudget(t *testing.T) {
	shared := &budget{free: 1}
	w, other := newWatcher(t), newWatcher(t)
	w.budget, other.budget = shared, shared
	if add(t, w, "/proc", one) {
		t.Error("a file system without events is watched")
	}
	for _, release := range []func(dir string){
		func(string) { w.Remove(one) },
		func(dir string) { must(t, os.Remove(dir)); w.Drain() },
		func(string) { w.Close() },
	} {
		dir := watched(t, w, one)
		if add(t, other, t.TempDir(), two) {
			t.Fatal("the budget was exceeded")
		}
		release(dir)
	}
	if shared.free != 1 {
		t.Errorf("%d watches are free, want 1", shared.free)
	}
}

func TestShare(t *testing.T) {
	for want, limits := range map[int][]string{
		2048:  nil,
		25:    {"100000\n", "100\n"},
		65536: {"1048576\n", "2147483647\n"},
	} {
		files := []string{filepath.Join(t.TempDir(), "missing")}
		for _, limit := range limits {
			file := filepath.Join(t.TempDir(), "limit")
			must(t, os.WriteFile(file, []byte(limit), 0o600))
			files = append(files, file)
		}
		if got := share(files...); got != want {
			t.Errorf("%q: got %d, want %d", limits, got, want)
		}
	}
}

// The test runs itself again in a user namespace, which has limits of its own.
func TestWhenTheKernelHasNothingLeft(t *testing.T) {
	const inside = "FOLDERWATCH_TEST_NAMESPACE"
	if os.Getenv(inside) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	synctest.Test(t, func(t *testing.T) {
		w, dir := newWatcher(t), t.TempDir()
		must(t, os.WriteFile("/proc/sys/user/max_inotify_watches", []byte("0"), 0))
		if add(t, w, dir, one) {
			t.Error("watched without a watch")
		}
		must(t, os.WriteFile("/proc/sys/user/max_inotify_watches", []byte("10"), 0))
		if add(t, w, dir, one) {
			t.Error("the kernel was asked again at once")
		}
		time.Sleep(retryAfter)
		watched(t, w, one)

		must(t, os.WriteFile("/proc/sys/user/max_inotify_instances", []byte("0"), 0))
		w = newWatcher(t)
		if add(t, w, dir, one) {
			t.Error("watched without an instance")
		}
		expect(t, w)
		go w.Close()
		if w.Wait() == nil {
			t.Error("Wait did not fail after Close")
		}
	})
}
