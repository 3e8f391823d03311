// Package snapshots_test checks snapshots, forks and suspension on real VMs.
package snapshots_test

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// write puts text on the disk and in /run. That is in memory, so it tells a restore from a boot.
func write(h *rig.Home, name, text string) { h.Sh(name, "echo "+text+" | tee /disk /run/memory") }

// read returns the text on the disk, and after it the one in memory, if that has survived.
func read(h *rig.Home, name string) string {
	return h.Sh(name, "echo $(cat /disk) $(cat /run/memory 2>/dev/null)")
}

// TestSnapshotsAndForks shares the running VM "base", which holds "two" and whose snapshot "one"
// holds "one". A sub-test that would change either works on a clone.
func TestSnapshotsAndForks(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "base", "--start")
	write(h, "base", "one")
	h.Sh("base", "sleep 9999 >/dev/null 2>&1 & echo $! > /run/sleeper")
	h.Run("snapshot", "base", "one")
	write(h, "base", "two")

	for _, c := range []struct {
		name string
		run  func(*testing.T, *rig.Home)
	}{
		{"forks carry on as themselves", testForks},
		{"a run of a busy VM saves only what has changed", testRunOfABusyVM},
		{"a streaming command carries on through a fork", testStreamingCommand},
		{"the clock is right after a wait", testClock},
		{"run, revert, restore, rename and delete", testLifeOfASnapshot},
		{"a memory that cannot be restored never costs the disk", testUnusableMemory},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, h.In(t)) })
	}
}

func testForks(t *testing.T, h *rig.Home) {
	h.Run("clone", "base", "fork", "--count", "2", "--start")
	seen := map[string]bool{}
	for _, name := range []string{"base", "fork-1", "fork-2"} {
		rig.Equal(t, name, read(h, name), "two two")
		processAndHost := h.Sh(name, "cat /proc/$(cat /run/sleeper)/comm; hostname")
		rig.Equal(t, "process and host name", processAndHost, "sleep\n"+name)
		seen[h.Sh(name, "cat /etc/machine-id")] = true
		seen[h.Sh(name, "head -c 16 /dev/urandom | md5sum")] = true
		// Different random bytes prove little, so the order of events is checked too.
		before, _, _ := strings.Cut(h.Run("logs", name), `"msg":"ready"`)
		rig.Contains(t, before, `"entropy_bytes":32`)
	}
	rig.Equal(t, "distinct ids and random bytes", len(seen), 6)

	write(h, "fork-1", "three")
	h.Run("clone", "fork-1", "grandchild")
	rig.Equal(t, "state without --start", h.Info("grandchild").State, "suspended")
	h.Run("rm", "--force", "--purge", "fork-1")
	rig.Equal(t, "a fork of a fork", read(h, "grandchild"), "three three")
	rig.Equal(t, "the other fork", read(h, "fork-2"), "two two")
	h.Run("rm", "--force", "--purge", "fork-2", "grandchild")
}

func testRunOfABusyVM(t *testing.T, h *rig.Home) {
	h.Run("clone", "base@one", "busy", "--start")
	defer h.Run("rm", "--force", "--purge", "busy")
	baseline := h.Info("busy").Dir + "/baseline"
	h.Sh("busy", "head -c 12000000 /dev/urandom > /run/fill")
	h.Run("run", "busy", "--", "true")
	afterFirst := du(t, baseline)
	bySize := func(a, b string) int { return cmp.Compare(du(t, a), du(t, b)) }
	largest := slices.MaxFunc(rig.Glob(t, baseline+"/*.pages"), bySize)

	rig.Equal(t, "the second run", h.Run("run", "busy", "--", "wc -c < /run/fill"), "12000000\n")
	rig.Equal(t, "the first run's pages are used again", len(rig.Glob(t, largest)), 1)
	rig.Equal(t, "it has stored little more", du(t, baseline)-afterFirst < 8_000_000, true)
}

func testStreamingCommand(t *testing.T, h *rig.Home) {
	cmd := h.Command("exec", "base", "--", "i=0; until test -e /run/stop; do echo $((i += 1)); done; echo end")
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	lines := bufio.NewReader(stdout)
	_, err = lines.Peek(1)
	rig.Must(t, err)
	output := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(lines)
		output <- all
	}()
	h.Run("clone", "base", "midway", "--start")
	defer h.Run("rm", "--force", "--purge", "midway")
	rig.Equal(t, "the fork", read(h, "midway"), "two two")
	h.Sh("base", "touch /run/stop")
	words := strings.Fields(string(<-output))
	rig.Must(t, cmd.Wait())
	for i, word := range words[:len(words)-1] {
		rig.Equal(t, "line", word, strconv.Itoa(i+1))
	}
}

func testClock(t *testing.T, h *rig.Home) {
	for halt, carryOn := range map[string]string{"pause": "resume", "suspend": "start"} {
		h.Sh("base", "date -s 2001-01-01")
		h.Run(halt, "base")
		rig.Contains(t, h.Info("base").State, halt)
		if halt == "pause" {
			rig.Contains(t, h.Refused("wrong_state", "exec", "base", "--", "true"), "mirage resume")
		}
		earliest := time.Now().Unix()
		h.Run(carryOn, "base")
		guestTime, err := strconv.ParseInt(h.Sh("base", "date +%s"), 10, 64)
		rig.Must(t, err)
		if guestTime < earliest || guestTime > time.Now().Unix()+1 {
			t.Errorf("after %s the guest's clock says %d, and the host's %d", halt, guestTime, earliest)
		}
		rig.Equal(t, "after "+halt, read(h, "base"), "two two")
	}
}

func testLifeOfASnapshot(t *testing.T, h *rig.Home) {
	h.Run("clone", "base@one", "dev", "--start")
	h.Run("snapshot", "dev", "one")
	write(h, "dev", "two")

	// A snapshot is a source for runs. Whatever templates they make must go with it in the end.
	output := h.Run("run", "dev@ONE", "--", "cat /disk /run/memory; echo spoiled > /disk")
	rig.Equal(t, "run", output, "one\none\n")
	other := h.Try("run", "dev@one", "--memory", "300M", "--", "cat /disk; test ! -e /run/memory")
	rig.Equal(t, "run on other hardware", other.Stdout+strconv.Itoa(other.Code), "one\n0")
	rig.Contains(t, other.Stderr, "boots from its disk")
	rig.Contains(t, h.Refused("not_found", "run", "dev@onr", "--", "true"), "Did you mean one?")

	h.Run("stop", "dev")
	rig.Contains(t, h.Run("snapshot", "dev"), "dev@snap-2 (disk)")
	h.Refused("already_exists", "snapshot", "dev", "One")
	rig.Contains(t, h.Try("start", "dev", "--restore").Stderr, "snapshot one")
	rig.Equal(t, "restored", read(h, "dev"), "one one")
	h.Run("snapshots", "rename", "dev", "snap-2", "cold")
	h.Run("revert", "dev")
	rig.Equal(t, "reverted to the latest", read(h, "dev"), "two")

	h.Run("revert", "dev@one")
	h.Run("clone", "dev@one", "heir")
	defer h.Run("rm", "--force", "--purge", "heir")
	h.Run("snapshots", "rm", "dev", "one", "cold")
	rig.Equal(t, "the VM without its snapshots", read(h, "dev"), "one one")
	h.Run("rm", "--force", "--purge", "dev")
	rig.Equal(t, "a clone without its source", read(h, "heir"), "one one")
	rig.Equal(t, "templates of what is gone", len(rig.Glob(t, h.Path("templates/*"))), 0)
}

func testUnusableMemory(t *testing.T, h *rig.Home) {
	h.Run("clone", "base@one", "spoiled", "--start")
	defer h.Run("rm", "--force", "--purge", "spoiled")
	// The image is shared with the snapshot, so the VM first gets a copy of its own.
	truncateMemory := func(dir string) {
		image := rig.Glob(t, dir+"/*.ram")[0]
		changeByte(t, image, false)
		rig.Must(t, os.Truncate(image, 1<<20))
	}
	changeFingerprint := func(dir string) {
		path := filepath.Join(dir, "vm.json")
		record, err := os.ReadFile(path)
		rig.Must(t, err)
		changed := strings.Replace(string(record), `"fingerprint": "`, `"fingerprint": "old`, 1)
		rig.Must(t, os.WriteFile(path, []byte(changed), 0o600))
	}
	for cause, spoil := range map[string]func(dir string){
		"damaged":     truncateMemory,
		"has changed": changeFingerprint,
	} {
		write(h, "spoiled", "unsynced")
		h.Run("suspend", "spoiled")
		spoil(h.Info("spoiled").Dir)
		rig.Contains(t, h.Try("resume", "spoiled").Stderr, "Booted from the disk", cause)
		rig.Equal(t, "content", read(h, "spoiled"), "unsynced")
	}
}
