package fuse

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func countDescriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(open)
}

// mountsRun reports whether any goroutine is in a method of a Mount.
func mountsRun() bool {
	stacks := make([]byte, 1<<20)
	return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "fuse.(*Mount)")
}

func TestCloseFailsWhatWaitsAndLeavesNothing(t *testing.T) {
	newRig(t).close() // Go's poller opens its descriptors at its first use.
	before := countDescriptors(t)
	r := newRig(t)
	r.openNew("f", "content", readWrite)
	must(t, r.remove("f"))
	locked := r.openNew("locked", "", readWrite)
	must(t, r.setLock(locked, wholeFile(1, unix.F_WRLCK)))
	r.save()
	_, forLock := r.start(opSetlkw, locked, encode(wholeFile(2, unix.F_WRLCK)), nil)
	r.detach()
	_, forHost := r.start(opUnlink, r.root, terminated("locked"), nil)
	_, forTurn := r.start(opStatfs, r.root, "", nil)
	r.settle()

	r.close()
	for _, result := range []chan error{forLock, forHost, forTurn} {
		if <-result == nil {
			t.Error("a request succeeded")
		}
	}
	r.eventually("no goroutine is left", func(*Mount) bool { return !mountsRun() })
	r.eventually("no descriptor is left", func(*Mount) bool { return countDescriptors(t) <= before })
	r.wantNamesOnHost("", "locked")
}

func TestAMountPointStaysWhateverTheHostDoes(t *testing.T) {
	r := newRig(t)
	r.wantNames(r.root)
	_, err := r.walk("a")
	r.wantError(err, unix.ENOENT)
	r.mount.SetMountPoints([]MountPoint{{Path: "a/folder"}, {Path: "file", IsFile: true}})
	r.settle()
	a, folder, file := r.use("a"), r.use("a/folder"), r.use("file")
	if !r.isFolder(folder) || r.isFolder(file) {
		t.Fatal("a mount point has the wrong type")
	}
	r.wantNamesOnHost("")

	// The kernel detaches what is mounted at a name that it drops.
	wantInPlace := func() {
		t.Helper()
		r.refresh()
		r.mu.Lock()
		defer r.mu.Unlock()
		names := r.root.names
		if names["a"].inode != a || a.names["folder"].inode != folder || names["file"].inode != file {
			t.Fatal("the kernel was told to drop a mount point")
		}
	}
	r.putOnHost("a/other", "")
	r.putOnHost("file", "")
	wantInPlace()
	r.wantNames(a, "folder", "other")
	r.wantError(r.rename("a", "b", 0), unix.EBUSY)
	must(t, r.remove("a/other"))
	r.wantError(r.remove("a"), unix.ENOTEMPTY)
	r.saveAnd(func() { must(t, os.RemoveAll(r.onHost("a"))) })
	wantInPlace()
	must(t, os.Remove(r.onHost("file")))
	wantInPlace()

	r.mount.SetMountPoints(nil)
	r.settle()
	r.wantNames(r.root)
}
