package files_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// timesOf lists the files of a VM and its logs, with the time of their last change.
func timesOf(t *testing.T, h *rig.Home, id string) string {
	var contents strings.Builder
	for _, pattern := range []string{h.Path("vms", id, "*"), h.Path("logs", "*"+id+"*", "*")} {
		for _, path := range rig.Glob(t, pattern) {
			info, err := os.Stat(path)
			rig.Must(t, err)
			contents.WriteString(filepath.Base(path) + " " + info.ModTime().String() + "\n")
		}
	}
	return contents.String()
}

// testOtherDisks copies between box, a snapshot of another VM, and that VM once it has stopped.
func testOtherDisks(t *testing.T, h *rig.Home) {
	h.Run("create", "other", "--start")
	defer h.Run("rm", "other", "--force", "--purge")
	h.Sh("other", "mkdir /d && echo old | tee /d/a.c /d/b.c ~/f && ln -s /etc/hostname /d/name")
	h.Run("snapshot", "other", "before")
	h.Sh("other", "echo new > /d/a.c")
	h.Run("stop", "other")
	id := h.Info("other").ID
	untouched := timesOf(t, h, id)

	rig.Equal(t, "a link in a snapshot", h.Run("file", "read", "other@before", "/d/name"), "other\n")
	rig.Contains(t, h.Run("file", "search", "other", "new", "/d"), "/d/a.c:1:new")
	h.Run("cp", "other@before:/d/*.c", "box:/from-other")
	rig.Equal(t, "the copy", h.Sh("box", "cat /from-other/*"), "old\nold")

	tar := h.Run("cp", "other:~/f", "-")
	rig.Equal(t, "the tar's copy", h.Pipe(strings.NewReader(tar), "cp", "-", "box:/from-other").Code, 0)
	rig.Equal(t, "the pipe's copy", h.Pipe(strings.NewReader("piped"), "cp", "/dev/stdin", "box:/from-other").Code, 0)
	rig.Equal(t, "the streams", h.Sh("box", "cd /from-other && cat f stdin"), "old\npiped")

	rig.Equal(t, "the stopped VM", timesOf(t, h, id), untouched)
	rig.Eventually(t, "no helper is left", func() bool { return len(rig.Glob(t, h.Path("scratch", "*"))) == 0 })
}
