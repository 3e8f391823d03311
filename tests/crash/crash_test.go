//go:build linux

// Package crash_test interrupts each operation at each of its steps, and checks
// that every VM is then whole or absent. A step is a system call that changes
// the state directory. The tests trace the real programs, so the product needs
// no hooks for them.
package crash_test

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

var everyStep = flag.Bool("every-step", false, "try each of the supervisor's faults at each of its steps")

// fixture has a VM called base, which holds "new" and whose snapshot holds "old".
type fixture struct {
	*rig.Home
	t *testing.T
	// disks remembers what a frozen disk holds, by its name. Reading one takes a
	// VM, and most interrupted calls leave the same few.
	disks map[string]string
}

func newFixture(t *testing.T) fixture {
	h := rig.New(t)
	h.Run("create", "base", "--memory", "192M", "--start")
	h.Sh("base", "printf old > /file")
	h.Run("snapshot", "base", "old")
	h.Sh("base", "printf new > /file")
	h.Run("suspend", "base")
	h.Run("snapshot", "base", "new")
	return fixture{Home: h, t: t, disks: map[string]string{}}
}

func (f fixture) in(t *testing.T) fixture { return fixture{Home: f.In(t), t: t, disks: f.disks} }

// read returns what a VM or snapshot at rest holds, after checking that all its
// files are there by cloning it.
func (f fixture) read(source string) string {
	f.t.Helper()
	f.Run("clone", source, "reader")
	defer f.Run("rm", "--force", "--purge", "reader")
	files := rig.Glob(f.t, f.Info("reader").Dir+"/*")
	for i, path := range files {
		info, err := os.Stat(path)
		rig.Must(f.t, err)
		files[i] = info.Name()
		if info.Name() != "vm.json" {
			files[i] += strconv.FormatInt(info.Size(), 10)
		}
	}
	key := strings.Join(files, " ")
	if _, known := f.disks[key]; !known {
		f.Run("start", "reader")
		f.disks[key] = f.Sh("reader", "echo 3 > /proc/sys/vm/drop_caches; cat /file 2>/dev/null || true")
	}
	return f.disks[key]
}

func (f fixture) holds(source string, allowed ...string) {
	f.t.Helper()
	if got := f.read(source); !slices.Contains(allowed, got) {
		f.t.Fatalf("%s holds %q, want one of %q", source, got, allowed)
	}
}

// wholeOrAbsent checks a VM that the interrupted call was making or deleting, and
// removes it.
func (f fixture) wholeOrAbsent(name, content string) {
	f.t.Helper()
	if f.Try("info", name).Code != 0 && f.Try("recover", name).Code != 0 {
		return
	}
	f.holds(name, content)
	f.Run("rm", "--purge", name)
}

// assertNothingLeaked deletes what the test knows of, and expects no more.
func (f fixture) assertNothingLeaked() {
	f.t.Helper()
	f.holds("base@old", "old")
	f.Run("rm", "--force", "--purge", "base")
	rig.Eventually(f.t, "prune has cleared what the crashes left", func() bool {
		f.Run("prune")
		return len(rig.Glob(f.t, f.Path("tmp/*")))+len(rig.Glob(f.t, f.Path("run/*"))) == 0
	})
	f.AssertEmpty()
}

func TestFrontAtEachStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	archive := f.t.TempDir() + "/empty.tar"
	rig.Must(t, exec.CommandContext(t.Context(), "tar", "-cf", archive, "-C", t.TempDir(), ".").Run())

	addSnapshot := func(f fixture) { f.Run("snapshot", "base", "made") }
	addClone := func(f fixture) { f.Run("clone", "base", "made") }

	// Each check also undoes whatever the call did, so every case finds the same VMs and snapshots.
	for _, c := range []struct {
		args    string
		prepare func(f fixture)
		check   func(f fixture)
	}{
		{args: "create made", check: func(f fixture) {
			if f.Try("info", "made").Code == 0 {
				f.Run("clone", "made", "proof")
				f.Run("rm", "--purge", "made", "proof")
			}
		}},
		{args: "clone base made", check: func(f fixture) { f.wholeOrAbsent("made", "new") }},
		{args: "snapshot base made", check: func(f fixture) {
			if strings.Contains(f.Run("snapshots", "ls", "base"), "made") {
				f.holds("base@made", "new")
				f.Run("snapshots", "rm", "base", "made")
			}
		}},
		{args: "revert base old", check: func(f fixture) {
			if f.read("base") == "old" {
				f.Run("revert", "base", "--undo")
			}
			f.holds("base", "new")
		}},
		{args: "snapshots rm base made", prepare: addSnapshot, check: func(f fixture) {
			if !strings.Contains(f.Run("snapshots", "ls", "base"), "made") {
				trash := rig.JSON[struct{ Items []struct{ ID string } }](f.Home, "ls", "--deleted").Items
				f.Run("recover", trash[len(trash)-1].ID)
			}
			f.holds("base@made", "new")
			f.Run("snapshots", "rm", "--purge", "base", "made")
		}},
		{args: "image import " + archive + " imported", check: func(f fixture) {
			if strings.Contains(f.Run("image", "ls"), "imported") {
				f.Run("create", "proof", "--image", "imported")
				f.Run("rm", "--purge", "proof")
				f.Run("image", "rm", "imported")
			}
		}},
		{args: "rm made", prepare: addClone, check: func(f fixture) {
			if f.Try("info", "made").Code != 0 {
				f.Run("recover", "made")
			}
			f.holds("made", "new")
			f.Run("rm", "--purge", "made")
		}},
		{args: "rm --purge made", prepare: addClone, check: func(f fixture) { f.wholeOrAbsent("made", "new") }},
	} {
		for _, fault := range []fault{kill, diskFull} {
			t.Run(fmt.Sprintf("%.12s, %s", c.args, fault), func(t *testing.T) {
				f := f.in(t)
				step := 1
				for struck := true; struck; step++ {
					if c.prepare != nil {
						c.prepare(f)
					}
					var stderr string
					struck, stderr = interrupt(t, f.Command(strings.Fields(c.args)...), fault, atStep(step))
					if fault == diskFull && stderr != "" {
						rig.Contains(t, stderr, "[no_space]")
					}
					c.check(f)
				}
				if step < 3 {
					t.Fatal("the fault never struck")
				}
			})
		}
	}
	f.holds("base", "new")
	f.assertNothingLeaked()
}

func TestSupervisorAtEachStep(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, args := range []string{"snapshot live made", "suspend live"} {
		faults := []fault{kill, killChild, diskFull}
		for i, fault := range faults {
			t.Run(fmt.Sprintf("%s, %s", args, fault), func(t *testing.T) {
				f := f.in(t)
				// Most steps here end in a boot, so the faults take turns.
				first, stride := 1+i, len(faults)
				if *everyStep {
					first, stride = 1, 1
				}
				step := first
				for struck := true; struck; step += stride {
					f.Run("clone", "base@new", "live", "--start")
					f.Sh("live", "printf synced > /file; sync")
					var result rig.Result
					call := func() { result = f.Try(strings.Fields(args)...) }
					struck = interruptRunning(t, f.Info("live").SupervisorPID, fault, atStep(step), call)
					f.checkLive(fault, result)
				}
				if step == first+stride {
					t.Fatal("the fault never struck")
				}
			})
		}
	}
	f.assertNothingLeaked()
}

func (f fixture) checkLive(fault fault, result rig.Result) {
	f.t.Helper()
	state := f.Info("live").State
	if fault == diskFull && result.Code != 0 {
		rig.Contains(f.t, result.Stderr, "[no_space]")
		rig.Equal(f.t, "state after a failed save", state, "running")
	}
	// A start may meet a supervisor that is only just noticing its loss.
	rig.Eventually(f.t, "it starts", func() bool {
		return f.Try("start", "live").Code == 0 && f.Try("exec", "live", "--", "true").Code == 0
	})
	rig.Equal(f.t, "synced data", f.Sh("live", "cat /file"), "synced")
	if strings.Contains(f.Run("snapshots", "ls", "live"), "made") {
		f.holds("live@made", "synced")
	}
	if partial := rig.Glob(f.t, f.Info("live").Dir+"/*.state"); len(partial) > 0 {
		f.t.Errorf("a running VM keeps %q", partial)
	}
	f.Run("rm", "--force", "--purge", "live")
}

// The home is a small tmpfs in a mount namespace of the test's own.
func TestReallyFullDisk(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	keeper := exec.CommandContext(t.Context(), "unshare", "-Urm", "sh", "-ec",
		`cp "$1/config.toml" "$1.toml"; mount -t tmpfs -o size=800m,mode=700 tmpfs "$1";
		cp "$1.toml" "$1/config.toml"; echo; exec sleep 3600`, "sh", h.Dir)
	mounted, err := keeper.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, keeper.Start())
	_, err = io.ReadFull(mounted, make([]byte, 1))
	rig.Must(t, err)
	h.Prefix = []string{"nsenter", "-U", "-m", "--preserve-credentials", "-t", strconv.Itoa(keeper.Process.Pid)}
	inside := fmt.Sprintf("/proc/%d/root%s", keeper.Process.Pid, h.Dir)

	h.Run("create", "box", "--memory", "192M", "--start")
	h.Run("create", "spare")
	h.Run("snapshot", "box", "early")
	sum := h.Sh("box", "echo synced > /file; sync; head -c 6000000 /dev/urandom > /run/data; "+sumData)
	h.Run("snapshot", "box", "layered")
	h.Sh("box", "cp /run/data /run/copy")
	fill := func() {
		// This fails, once the disk is full.
		_ = exec.CommandContext(t.Context(), "sh", "-c", `cat /dev/zero >> "$0"`, inside+"/ballast").Run()
	}
	free := func(size string) {
		rig.Must(t, exec.CommandContext(t.Context(), "truncate", "--size=-"+size, inside+"/ballast").Run())
	}

	fill()
	free("3M") // for some of the changed pages
	layers := len(rig.Glob(t, inside+"/vms/*/baseline/*.pages"))
	h.Refused("no_space", "snapshot", "box")
	free("20M") // for all of them, but not for the VM of a run
	h.Refused("no_space", "run", "box", "--", "true")
	rig.Equal(t, "layers in the baseline", len(rig.Glob(t, inside+"/vms/*/baseline/*.pages")), layers)
	free("43M") // for a fork, but not for its flat image
	rig.Equal(t, "a fork's memory", h.Run("run", "box@layered", "--", sumData), sum+"\n")
	rig.Equal(t, "flat images", len(rig.Glob(t, inside+"/flat/*")), 0)
	fill()
	h.Run("snapshots", "rm", "--purge", "box", "layered")
	rig.Equal(t, "layers after a purge", len(rig.Glob(t, inside+"/vms/*/baseline/*.pages")), 0)
	fill()

	h.Refused("no_space", "snapshot", "box")
	h.Refused("no_space", "create", "another")
	h.Refused("no_space", "start", "spare")
	rig.Equal(t, "VMs", h.Run("ls", "-q"), "box\nspare\n")
	h.Run("rm", "spare")
	h.Run("purge")
	h.Run("stop", "--force", "box")

	rig.Must(t, os.Remove(inside+"/ballast"))
	h.Run("start", "box")
	rig.Equal(t, "data", h.Sh("box", "cat /file"), "synced")
}
