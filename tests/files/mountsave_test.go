package files_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// startWriters starts processes that each append numbered lines to an open file, and one
// that makes, renames and removes a folder. They complain in /tmp/errors, and end at /tmp/stop.
const startWriters = `cd /work; exec >/dev/null 2>/tmp/errors
	for name in a b c d; do
		(i=0; until test -e /tmp/stop; do i=$((i+1)); echo $i; done >> $name.log; touch /tmp/done-$name) &
	done
	(until test -e /tmp/stop; do mkdir d; mv d e; rmdir e; done; touch /tmp/done-folders) &`

const stopWriters = `touch /tmp/stop; until test "$(ls /tmp/done-* | wc -l)" = 5; do sleep 0.1; done 2>/dev/null
	cat /tmp/errors; rm /tmp/stop /tmp/done-*`

// holdDeletedFiles starts a process that uses files which have no name whenever it
// is sent a word on /tmp/ask, and reports on /tmp/answer.
const holdDeletedFiles = `cd /work; mkfifo /tmp/ask /tmp/answer
	seq 1 99 > unlinked; seq 101 199 > replaced; seq 201 299 > by-host; mkdir program; cp /bin/busybox program
	exec 3<unlinked 4<replaced 5<by-host 6>>scratch
	program/busybox sh -c 'while read -r word < /tmp/ask; do
		read -r a <&3; read -r b <&4; read -r c <&5; echo "$word" >&6
		echo $a $b $c $(cat /proc/self/fd/6) > /tmp/answer
	done' >/dev/null 2>&1 &
	rm -r unlinked scratch program; echo new > new; mv new replaced`

func TestMountsAcrossSaves(t *testing.T) {
	home := createBase(t)
	inBox := func(name string, test func(t *testing.T, h *rig.Home, work string)) {
		t.Run(name, func(t *testing.T) {
			h, work := home.In(t), folder(t, ".env", "canary", "kept", "one\ntwo\n")
			forkBox(t, h, work)
			test(t, h, work)
		})
	}
	inBox("each change is made once", testChangesOnce)
	inBox("deleted files stay open", testDeletedFiles)
	inBox("files are deleted after a restore", testDeletedLater)
	inBox("rules change under a process", testChangedRules)
}

func testChangesOnce(t *testing.T, h *rig.Home, work string) {
	h.Sh("box", startWriters)
	for range 3 {
		h.Run("suspend", "box")
		h.Run("start", "box")
		h.Run("pause", "box")
		h.Run("suspend", "box")
		h.Run("start", "box")
	}
	h.Run("pause", "box")
	h.Run("snapshot", "box", "busy")
	h.Run("resume", "box")
	h.Run("set", "box", "--hide", "anything")
	rig.Equal(t, "the writers' errors", h.Sh("box", stopWriters), "")

	logs := rig.Glob(t, work+"/*.log")
	rig.Equal(t, "logs", len(logs), 4)
	for _, log := range logs {
		for i, line := range strings.Split(strings.TrimSuffix(read(t, log), "\n"), "\n") {
			rig.Equal(t, "a line of "+filepath.Base(log), line, strconv.Itoa(i+1))
		}
	}
}

func testDeletedFiles(t *testing.T, h *rig.Home, work string) {
	ask := func(name, word string) string {
		t.Helper()
		return h.Run("exec", name, "--timeout", "1m", "--", "echo "+word+" > /tmp/ask; cat /tmp/answer")
	}
	h.Sh("box", holdDeletedFiles)
	rig.Must(t, os.Remove(work+"/by-host"))
	before := names(t, work)

	h.Run("clone", "box", "fork", "--start")
	rig.Equal(t, "in a fork", ask("fork", "forked"), "1 101 201 forked\n")
	h.Run("rm", "--force", "--purge", "fork")
	rig.Equal(t, "in the original", ask("box", "first"), "1 101 201 first\n")
	h.Run("suspend", "box")
	rig.Equal(t, "after a suspend", ask("box", "second"), "2 102 202 first second\n")
	rig.Equal(t, "the host's folder", names(t, work), before)
}

// The process does not touch its files between the restore and their deletion.
func testDeletedLater(t *testing.T, h *rig.Home, work string) {
	h.Sh("box", `cd /work; mkfifo /tmp/now /tmp/content; echo one > later-by-guest; echo two > later-by-host
		exec 3<later-by-guest 4<later-by-host
		(read -r _ < /tmp/now; (cat <&3; cat <&4) > /tmp/content 2>&1) >/dev/null 2>&1 &`)
	h.Run("suspend", "box")
	h.Sh("box", "rm /work/later-by-guest")
	rig.Must(t, os.Remove(work+"/later-by-host"))
	content := h.Run("exec", "box", "--timeout", "1m", "--", "echo > /tmp/now; cat /tmp/content")
	rig.Equal(t, "the open files", content, "one\ntwo\n")
}

func testChangedRules(t *testing.T, h *rig.Home, work string) {
	h.Sh("box", `mkdir /work/sub; cd /work/sub; mkfifo /tmp/run /tmp/ran; echo deleted > gone
		exec 3<../kept 4<gone 5<../.env 6>>log; rm gone
		while read -r line < /tmp/run; do (eval "$line") > /tmp/ran 2>&1; done >/dev/null 2>&1 &`)
	inProcess := func(line string) string {
		t.Helper()
		return h.Run("exec", "box", "--timeout", "1m", "--", "echo '"+line+"' > /tmp/run; cat /tmp/ran")
	}
	rig.Equal(t, "at first", inProcess("ls ../.env; echo a >&6"), "../.env\n")

	h.Run("set", "box", "--hide", ".env")
	rig.Contains(t, inProcess("cat ../.env"), "No such file")
	rig.Contains(t, inProcess("cat <&5"), "Stale file handle")
	rig.Equal(t, "after --hide", inProcess("ls; cat <&4; echo b >&6"), "log\ndeleted\n")

	rig.Contains(t, inProcess("touch ../.mcp.json"), "not permitted")
	h.Run("set", "box", "--writable", ".mcp.json")
	rig.Equal(t, "after --writable", inProcess("touch ../.mcp.json; echo c >&6"), "")

	h.Run("set", "box", "--mount", folder(t, "f", "other")+":/other:ro")
	rig.Equal(t, "after another mount", inProcess("cat /other/f; echo d >&6"), "other")
	rig.Contains(t, h.Sh("box", "grep /other /proc/mounts"), " ro,")

	h.Run("set", "box", "--mount", work+":/work:ro")
	rig.Contains(t, inProcess("touch new"), "Read-only")
	rig.Equal(t, "while read-only", inProcess("cat <&3"), "one\ntwo\n")
	h.Run("set", "box", "--mount", work+":/work")
	rig.Equal(t, "when writable again", inProcess("echo e >&6; cat log"), "a\nb\nc\nd\ne\n")
}
