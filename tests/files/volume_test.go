package files_test

import (
	"bufio"
	"errors"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestVolumes(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "db", "--start")
	h.Sh("db", "mkdir /data && echo seed > /data/f && chown -R 70:71 /data && chmod 700 /data")
	h.Run("stop", "db")
	h.Run("volume", "create", "data", "--size", "1G")
	h.Run("set", "db", "-v", "data:/data")
	h.Run("start", "db")
	rig.Equal(t, "a new volume", h.Sh("db", "cd /data; stat -c '%u:%g %a' .; ls -A"), "70:71 700\nf")
	rig.Contains(t, h.Sh("db", "grep ' /data ' /proc/mounts"), "/dev/vdc /data ext4 rw")

	h.Sh("db", "echo saved >> /data/f")
	h.Run("snapshot", "db", "saved")
	h.Sh("db", "echo lost >> /data/f")
	h.Run("revert", "db", "saved")
	const readFromDisk = "echo 3 > /proc/sys/vm/drop_caches; cat /data/f"
	rig.Equal(t, "after a revert", h.Sh("db", readFromDisk), "seed\nsaved")

	h.Run("clone", "db", "fork", "--start")
	rig.Equal(t, "in a fork", h.Sh("fork", "echo fork >> /data/f; sync; "+readFromDisk), "seed\nsaved\nfork")
	h.Run("rm", "fork", "--force", "--purge")
	rig.Contains(t, h.Refused("wrong_state", "run", "-v", "data:/data", "--", "true"), "attached to db")

	// After a power cut, this write is only in the journal.
	h.Sh("db", "echo flushed | dd of=/data/g conv=fsync")
	h.Run("stop", "db", "--force")
	run := h.Run("run", "-v", "data:/data:ro", "-v", "fork-data:/fork", "default", "--",
		"sh", "-c", "cat /data/f /data/g | tee /fork/copy; ! touch /data/x 2>/dev/null")
	rig.Equal(t, "in a run", strings.Fields(run)[2], "flushed")

	// The start below has to wait for the guest of a run whose front is killed. A process that
	// has left the command's cgroup outlives the command, and makes the shutdown slow.
	const slowToEnd = `echo $$ > /sys/fs/cgroup/cgroup.procs; trap 'sleep 2; echo ended >> /fork/copy; exit' TERM
		echo ready; exec > /dev/null 2>&1; while :; do sleep 1; done`
	h.Run("set", "db", "-v", "fork-data:/data")
	killed := h.Command("run", "-v", "fork-data:/fork", "default", "--",
		"sh", "-c", `setsid sh -c "$0" & wait`, slowToEnd)
	output, err := killed.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, killed.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	rig.Must(t, errors.Join(err, killed.Process.Kill()))
	_ = killed.Wait()
	h.Run("start", "db")
	rig.Equal(t, "what the runs wrote", h.Sh("db", "cat /data/copy"), "seed\nsaved\nflushed\nended")
	rig.Equal(t, "replayed journals", h.Sh("db", "dmesg | grep -c 'vdc.*recovery' || true"), "0")
	rig.Contains(t, h.Try("image", "commit", "db", "bare").Stderr, "Volumes are left out")

	// Taking the disk away fails the cached write, as a full disk on the host does.
	const unplug = `echo x > /v/f; cd /sys/block/vdc/device; basename "$(pwd -P)" > driver/unbind`
	failed := h.Try("run", "-v", "lost:/v", "default", "--", "sh", "-c", unplug)
	rig.Equal(t, "the status of a run whose writes are lost", failed.Code, 125)
	rig.Contains(t, failed.Stderr, "could not store")
}
