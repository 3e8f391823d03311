package safety_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type trashedItem struct{ ID, Kind, Name string }

func itemsInTrash(h *rig.Home) []trashedItem {
	return rig.JSON[struct{ Items []trashedItem }](h, "ls", "--deleted").Items
}

func TestWhatARevertReplacesComesBack(t *testing.T) {
	h := rig.New(t)
	write := func(word string) { h.Sh("dev", "echo "+word+" | tee /disk > /run/memory") }
	expect := func(what, word string) {
		t.Helper()
		rig.Equal(t, what, h.Sh("dev", "cat /disk /run/memory"), word+"\n"+word)
	}
	h.Run("create", "dev", "--memory", "256M", "--start")
	write("early")
	h.Run("snapshot", "dev", "early")
	h.Refused("not_found", "revert", "dev", "--undo")

	write("late")
	rig.Contains(t, h.Try("revert", "dev").Stderr, "mirage revert dev --undo")
	expect("after a revert", "early")
	h.Run("revert", "dev", "--undo")
	expect("after the undo", "late")
	h.Refused("invalid_argument", "purge", "")
	rig.Equal(t, "items", len(itemsInTrash(h)), 1)
	h.Run("purge")

	h.Run("stop", "dev")
	h.Run("start", "dev", "--restore")
	expect("after a restore", "early")
	h.Run("recover", itemsInTrash(h)[0].ID)
	rig.Equal(t, "the stopped disk", h.Run("run", "dev@before-revert", "--cold", "--", "cat /disk"), "late\n")

	h.Run("snapshots", "rm", "dev", "early")
	deleted := itemsInTrash(h)[0]
	rig.Equal(t, "the item", deleted.Kind+" "+deleted.Name, "snapshot dev@early")
	h.Run("recover", deleted.ID, "--name", "again")
	write("latest")
	h.Run("revert", "dev", "again", "--purge")
	expect("from a recovered snapshot", "early")
	h.Run("snapshots", "rm", "dev", "again", "--purge")
	rig.Equal(t, "items after --purge", len(itemsInTrash(h)), 0)

	h.Run("snapshots", "rm", "dev", "before-revert")
	h.Run("rm", "dev", "--force", "--purge")
	h.AssertEmpty()
}

func TestARunKeepsWhatItCouldNotCopyOut(t *testing.T) {
	h, dir := rig.New(t), folder(t, "mkdir -p out/result; touch file")
	for _, target := range []string{"/proc/result", dir + "/file/below", dir + "/.envrc"} {
		result := h.Try("run", "--copy-out", "/result:"+target, "--", "echo ran")
		rig.Equal(t, target, [2]any{result.Code, result.Stdout}, [2]any{125, ""})
	}

	// Only the copy shows that a file is to replace a folder.
	result := h.Try("run", "--copy-out", "/run/result:"+dir+"/out", "--", "echo precious > /run/result")
	rig.Equal(t, "the status", result.Code, 125)
	name := rig.JSON[struct{ VMs []rig.VM }](h, "ls", "--deleted").VMs[0].Name
	rig.Contains(t, result.Stderr, "`mirage recover "+name+"`", "`mirage cp "+name+":PATH .`")
	h.Run("recover", name)
	h.Run("start", name)
	h.Run("cp", name+":/run/result", dir)
	rig.Equal(t, "the result", sh(t, dir, "cat result"), "precious")
}

func TestAVMShutsDownInOrderBeforeTheTrash(t *testing.T) {
	h := rig.New(t)
	const database = `setsid sh -c 'trap "sleep 1; echo clean >> /state; exit" TERM; touch /run/up;
			while :; do sleep 1; done' >/dev/null 2>&1 &
		until test -e /run/up; do sleep 0.1; done`
	h.Run("create", "db", "--memory", "256M", "--start")
	h.Sh("db", database)
	h.Run("rm", "--force", "db")
	h.Run("recover", "db")
	h.Run("start", "db")

	h.Sh("db", database)
	h.Run("set", "db", "--ttl", "1")
	h.AwaitQuiet()
	h.Run("recover", "db")
	h.Run("start", "db")
	rig.Equal(t, "the shutdowns", h.Sh("db", "cat /state"), "clean\nclean")
}

func TestADiskThatWasNotFlushedSaysSo(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "dev", "--memory", "256M", "--start")
	h.Sh("dev", "echo written > /file")
	h.Run("pause", "dev")
	rig.Equal(t, "what a paused guest's snapshot says", h.Try("snapshot", "dev", "flushed").Stderr, "")
	rig.Equal(t, "its disk alone", h.Run("run", "dev@flushed", "--cold", "--", "cat /file"), "written\n")

	// The agent that takes the place of this one does not find its port, so nothing can ask for a flush.
	h.Run("resume", "dev")
	const loseAgent = "mv /dev/vport0p1 /dev/gone; kill -9 $PPID"
	h.Try("exec", "dev", "--timeout", "1", "--", loseAgent)
	rig.Contains(t, h.Try("pause", "dev").Stderr, "did not flush its caches")
	rig.Contains(t, h.Try("snapshot", "dev", "unflushed").Stderr, "did not flush its caches")
	rig.Contains(t, h.Try("suspend", "dev").Stderr, "did not flush its caches")
	rig.Contains(t, h.Try("run", "dev@unflushed", "--cold", "--", "true").Stderr, "as after a power cut")
	h.Run("stop", "dev", "--force")
	rig.Contains(t, h.Try("start", "dev").Stderr, "as after a power cut")
	rig.Equal(t, "power cuts that the next boot names", strings.Count(h.Try("restart", "dev").Stderr, "power cut"), 0)

	h.Try("exec", "dev", "--timeout", "1", "--", loseAgent)
	h.Run("pause", "dev")
	h.Run("stop", "dev", "--force")
	rig.Contains(t, h.Try("start", "dev").Stderr, "as after a power cut")
}
