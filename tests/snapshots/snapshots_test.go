// Package snapshots_test checks snapshots, forks and suspension on real VMs.
package snapshots_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

func TestSnapshotsAndForks(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "base", "--start")
	// /run is in memory, so it tells a restore from a boot.
	write := func(h *rig.Home, name, text string) { h.Sh(name, "echo "+text+" | tee /disk /run/memory") }
	read := func(h *rig.Home, name string) string {
		return h.Sh(name, "echo $(cat /disk) $(cat /run/memory 2>/dev/null)")
	}
	write(h, "base", "one")
	h.Sh("base", "sleep 9999 >/dev/null 2>&1 & echo $! > /run/sleeper")
	h.Run("snapshot", "base", "one")
	write(h, "base", "two")

	t.Run("forks carry on as themselves", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "base", "fork", "--count", "2", "--start")
		seen := map[string]bool{}
		for _, name := range []string{"base", "fork-1", "fork-2"} {
			rig.Equal(t, name, read(h, name), "two two")
			rig.Equal(t, "process and host name", h.Sh(name, "cat /proc/$(cat /run/sleeper)/comm; hostname"), "sleep\n"+name)
			seen[h.Sh(name, "cat /etc/machine-id")], seen[h.Sh(name, "head -c 16 /dev/urandom | md5sum")] = true, true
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
		rig.Equal(t, "its uncle", read(h, "fork-2"), "two two")
		h.Run("rm", "--force", "--purge", "fork-2", "grandchild")
	})
	t.Run("a snapshot is a source", func(t *testing.T) {
		h := h.In(t)
		rig.Equal(t, "run", h.Run("run", "base@ONE", "--", "cat /disk /run/memory; echo spoiled > /disk"), "one\none\n")
		other := h.Try("run", "base@one", "--memory", "300M", "--", "cat /disk; test ! -e /run/memory")
		rig.Equal(t, "run on other hardware", other.Stdout+strconv.Itoa(other.Code), "one\n0")
		rig.Contains(t, other.Stderr, "boots from its disk")
		rig.Contains(t, h.Refused("not_found", "run", "base@onr", "--", "true"), "Did you mean one?")
	})
	t.Run("a run of a busy VM points to them", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "base@one", "busy", "--start")
		defer h.Run("rm", "--force", "--purge", "busy")
		rig.Equal(t, "advice for a small memory", strings.Contains(h.Try("run", "busy", "--", "true").Stderr, "busy@ready"), false)
		h.Sh("busy", "mount -t tmpfs -o size=300m none /mnt; yes | head -c 1000000 > /mnt/0; for i in $(seq 230); do cat /mnt/0; done > /mnt/fill")
		rig.Contains(t, h.Try("run", "busy", "--", "true").Stderr, "run busy@ready")
	})
	t.Run("a streaming command carries on through one", func(t *testing.T) {
		h := h.In(t)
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
		rig.Equal(t, "the fork", read(h, "midway"), "two two")
		h.Sh("base", "touch /run/stop")
		words := strings.Fields(string(<-output))
		rig.Must(t, cmd.Wait())
		for i, word := range words[:len(words)-1] {
			rig.Equal(t, "line", word, strconv.Itoa(i+1))
		}
		h.Run("rm", "--force", "--purge", "midway")
	})
	t.Run("the clock is right after a wait", func(t *testing.T) {
		h := h.In(t)
		for halt, carryOn := range map[string]string{"pause": "resume", "suspend": "start"} {
			h.Sh("base", "date -s 2001-01-01")
			h.Run(halt, "base")
			rig.Contains(t, h.Info("base").State, halt)
			if halt == "pause" {
				rig.Contains(t, h.Refused("wrong_state", "exec", "base", "--", "true"), "mirage resume")
			}
			before := time.Now().Unix()
			h.Run(carryOn, "base")
			// The guest is set to a time that the host read after before.
			if now, _ := strconv.ParseInt(h.Sh("base", "date +%s"), 10, 64); now < before || now > time.Now().Unix()+1 {
				t.Errorf("after %s the guest's clock says %d, and the host's %d", halt, now, before)
			}
			rig.Equal(t, "after "+halt, read(h, "base"), "two two")
		}
	})
	t.Run("revert, restore, rename and delete", func(t *testing.T) {
		h := h.In(t)
		h.Run("stop", "base")
		rig.Contains(t, h.Run("snapshot", "base"), "base@snap-2 (disk)")
		h.Refused("already_exists", "snapshot", "base", "One")
		rig.Contains(t, h.Try("start", "base", "--restore").Stderr, "snapshot one")
		rig.Equal(t, "restored", read(h, "base"), "one one")
		h.Run("snapshots", "rename", "base", "snap-2", "cold")
		h.Run("revert", "base")
		rig.Equal(t, "reverted to the latest", read(h, "base"), "two")
		h.Run("revert", "base@one")
		h.Run("clone", "base@one", "heir")
		h.Run("snapshots", "rm", "base", "one", "cold")
		rig.Equal(t, "the VM without its snapshots", read(h, "base"), "one one")
		h.Run("rm", "--force", "--purge", "base")
		rig.Equal(t, "a clone without its source", read(h, "heir"), "one one")
		rig.Equal(t, "templates of what is gone", len(rig.Glob(t, h.Path("templates/*"))), 0)
	})
	t.Run("a memory that cannot be restored never costs the disk", func(t *testing.T) {
		h := h.In(t)
		for cause, spoil := range map[string]func(dir string){
			"damaged": func(dir string) { rig.Must(t, os.Truncate(rig.Glob(t, dir+"/*.ram")[0], 1<<20)) },
			"has changed": func(dir string) {
				record, err := os.ReadFile(filepath.Join(dir, "vm.json"))
				rig.Must(t, err)
				rig.Must(t, os.WriteFile(filepath.Join(dir, "vm.json"), []byte(strings.Replace(string(record), `"fingerprint": "`, `"fingerprint": "old`, 1)), 0o600))
			},
		} {
			write(h, "heir", "unsynced")
			h.Run("suspend", "heir")
			spoil(h.Info("heir").Dir)
			rig.Contains(t, h.Try("resume", "heir").Stderr, "Booted from the disk", cause)
			rig.Equal(t, "content", read(h, "heir"), "unsynced")
		}
	})
}

func TestChainsStayShort(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "live", "--memory", "192M", "--start")
	layers := func(name string) int { return len(rig.Glob(t, h.Info(name).Dir+"/*.qcow2")) }
	var want []string
	step := func(name string) {
		want = append(want, strconv.Itoa(len(want)))
		h.Sh(name, "echo "+want[len(want)-1]+" > /file."+strconv.Itoa(100+len(want)))
	}
	for range 18 {
		step("live")
		h.Run("snapshot", "live")
	}
	if n := layers("live"); n > 16 {
		t.Errorf("a running VM has %d layers", n)
	}
	rig.Equal(t, "an early snapshot", h.Run("run", "live@snap-2", "--", "cat /file.*"), "0\n1\n")
	for range 16 {
		step("live")
		h.Run("suspend", "live")
		h.Run("snapshot", "live")
	}
	h.Run("restart", "live")
	if n := layers("live"); n > 16 {
		t.Errorf("a VM that was snapshotted at rest has %d layers", n)
	}
	rig.Equal(t, "content", h.Sh("live", "echo $(cat /file.*)"), strings.Join(want, " "))
}
