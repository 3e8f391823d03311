package files_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

type copied struct {
	Target  string
	Files   int
	Skipped []struct{ Path string }
}

func digest(t *testing.T, path string) string {
	file, err := os.Open(path)
	rig.Must(t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	rig.Must(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func testSizes(t *testing.T, h *rig.Home) {
	dir := folder(t)
	for _, size := range []int64{0, 1 << 20, 300 << 20} {
		file, err := os.Create(dir + "/in")
		rig.Must(t, err)
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
		rig.Must(t, err)
		rig.Must(t, file.Close())
		h.Run("cp", dir+"/in", "box:/sized")
		h.Run("cp", "box:/sized", dir+"/out")
		rig.Equal(t, fmt.Sprint("the digest of ", size, " bytes"), digest(t, dir+"/out"), digest(t, dir+"/in"))
	}
	h.Sh("box", "rm /sized")
}

func testCancelledCopies(t *testing.T, h *rig.Home) {
	from, to := folder(t), folder(t, "f", "old")
	// The zeros are written out: a sparse file would be copied before the test could cancel.
	rig.Must(t, os.WriteFile(from+"/huge", make([]byte, 400<<20), 0o644))
	h.Sh("box", "mkdir /cut && echo old > /cut/f && dd if=/dev/zero of=/huge bs=1M count=200")
	defer h.Sh("box", "rm /huge")
	inGuest := func() string { return h.Sh("box", "echo $(ls -A /cut)") }

	in := h.Command("cp", from+"/huge", "box:/cut/f")
	rig.Must(t, in.Start())
	rig.Eventually(t, "the copy in has begun", func() bool { return inGuest() != "f" })
	rig.Must(t, in.Process.Kill())
	_ = in.Wait()
	rig.Eventually(t, "the guest has cleared up", func() bool { return inGuest() == "f" })
	rig.Equal(t, "the guest's file", h.Sh("box", "cat /cut/f"), "old")

	out := h.Command("cp", "box:/huge", to+"/f")
	rig.Must(t, out.Start())
	rig.Eventually(t, "the copy out has begun", func() bool {
		return len(rig.Glob(t, h.Path("tmp/*/*.mirage-partial"))) > 0
	})
	rig.Must(t, out.Process.Signal(os.Interrupt))
	_ = out.Wait()
	rig.Equal(t, "the host's folder", names(t, to)+" "+read(t, to+"/f"), "f old")
	rig.Equal(t, "stages", len(rig.Glob(t, h.Path("tmp/*"))), 0)
}

// describe lists the modes, times and links under top.
func describe(t *testing.T, top string) string {
	var all strings.Builder
	rig.Must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(path) // empty unless it is a link
		fmt.Fprintln(&all, strings.TrimPrefix(path, top), info.Mode(), info.ModTime().UnixNano(), target)
		return nil
	}))
	return all.String()
}

func testTrees(t *testing.T, h *rig.Home) {
	dir := folder(t, "real/tree/locked/f", "text", "real/tree/run", "#!/bin/sh\necho ran", "real/tree/a:b é", "")
	tree := dir + "/real/tree"
	rig.Must(t, os.Chmod(tree+"/run", 0o750))
	rig.Must(t, os.Chtimes(tree+"/run", time.Time{}, time.Unix(1e9, 5)))
	rig.Must(t, os.Symlink("locked/f", tree+"/relative"))
	rig.Must(t, os.Symlink("nowhere", tree+"/dangling"))
	rig.Must(t, os.Chmod(tree+"/locked", 0o555))
	rig.Must(t, os.Symlink("real", dir+"/linked"))
	t.Cleanup(func() {
		_ = os.Chmod(tree+"/locked", 0o755)
		_ = os.Chmod(dir+"/tree/locked", 0o755)
	})

	h.Sh("box", "mkdir /memory && mount -t tmpfs -o size=1m tmpfs /memory")
	result := rig.JSON[copied](h, "cp", dir+"/linked/tree", "box:/memory")
	rig.Equal(t, "the report", fmt.Sprint(result), "{/memory/tree 3 []}")
	rig.Equal(t, "what a command sees", h.Sh("box", "cd /memory/tree && ./run && cat relative"), "ran\ntext")
	h.Run("cp", "box:/memory/tree", dir)
	rig.Equal(t, "the tree after both ways", describe(t, dir+"/tree"), describe(t, tree))

	write(t, dir+"/large", strings.Repeat("x", 8<<20))
	h.Refused("no_space", "cp", dir+"/large", "box:/memory")
	rig.Equal(t, "what a full disk leaves", h.Sh("box", "ls -A /memory"), "tree")

	repo := folder(t, ".gitignore", "*.o\n", "a.c", "", "a.o", "", "node_modules/x", "")
	h.Run("cp", repo+"/.", "box:/repo", "--gitignore", "--exclude", "node_modules")
	rig.Equal(t, "a filtered copy", h.Sh("box", "ls -A /repo"), ".gitignore\na.c")
	h.Refused("not_found", "cp", dir+"/missing", "box:/x")
	h.Refused("not_found", "cp", "box:/missing", dir)
	h.Refused("invalid_argument", "cp", dir, dir)
}

func testWhatComesOut(t *testing.T, h *rig.Home) {
	dir := folder(t)
	h.Sh("box", "mkdir /out && cd /out && touch tool && chmod 6755 tool && mknod null c 1 3 && "+
		"ln -s /etc/passwd absolute && ln -s ../x up && ln -s tool inside")
	result := rig.JSON[copied](h, "cp", "box:/out/.", dir)
	rig.Equal(t, "what was skipped", fmt.Sprint(result.Skipped), "[{absolute} {up} {null}]")
	rig.Equal(t, "what arrived", names(t, dir), "inside tool")
	rig.Contains(t, describe(t, dir), "/tool -rwxr-xr-x")
	h.Sh("box", "mkdir -p ~")
	rig.Equal(t, "where the home lands", filepath.Base(rig.JSON[copied](h, "cp", "box:~", dir).Target), "home")
}

func testRunCopies(t *testing.T, h *rig.Home) {
	dir := folder(t, "src/in", "input", "src/skip", "")
	result := h.Try("run", "--copy-in", dir+"/src:/src", "--exclude", "skip", "--copy-out", "/src:"+dir+"/result",
		"--", "cp /src/in /src/out; exit 3")
	rig.Equal(t, "the status", result.Code, 3)
	rig.Equal(t, "what a failed command left", names(t, dir+"/result"), "in out")

	result = h.Try("run", "--copy-out", "/missing:"+dir, "--", "echo output")
	rig.Equal(t, "a lost result", fmt.Sprint(result.Code, " ", result.Stdout), "125 output\n")
	rig.Contains(t, result.Stderr, "/missing was not copied out")
	result = h.Try("run", "--copy-in", dir+"/src:/etc/passwd", "--", "echo ran")
	rig.Equal(t, "a failed copy in", fmt.Sprint(result.Code, " ", result.Stdout), "125 ")
	h.Refused("invalid_argument", "run", "--copy-in", dir, "--", "true")

	rig.Call[struct{}](h.MCP(dir), "vm_run",
		`{"command":"tr a-z A-Z < /in > /out","copy_in":["src/in:/in"],"copy_out":["/out:loud"]}`)
	rig.Equal(t, "through vm_run", read(t, dir+"/loud"), "INPUT")
}
