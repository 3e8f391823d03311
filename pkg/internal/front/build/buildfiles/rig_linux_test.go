package buildfiles

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

// These tests run the real agent in their own process. They need root, to give files away.
//
// A tree is a list of "file=content", "folder/" and "link->target". Each may be followed by a space
// and a mode other than 644 or 755, and by a space and an owner other than 0:0.
type tree []string

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create returns a new folder that holds the tree.
func (files tree) create(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	files.createIn(t, dir)
	return dir
}

func (files tree) createIn(t testing.TB, dir string) {
	t.Helper()
	for _, line := range files {
		fields := strings.Split(line, " ")
		name, target, isLink := strings.Cut(fields[0], "->")
		name, content, isFile := strings.Cut(name, "=")
		file := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		switch {
		case isLink:
			must(t, os.Symlink(target, file))
		case isFile:
			must(t, os.WriteFile(file, []byte(content), 0o644))
		default:
			must(t, os.MkdirAll(file, 0o755))
		}
		for _, attribute := range slices.Backward(fields[1:]) {
			var uid, gid, mode int
			if _, err := fmt.Sscanf(attribute, "%d:%d", &uid, &gid); err == nil {
				must(t, os.Lchown(file, uid, gid))
				continue
			}
			_, err := fmt.Sscanf(attribute, "%o", &mode)
			must(t, err)
			must(t, unix.Chmod(file, uint32(mode)))
		}
	}
}

func lstat(t testing.TB, elements ...string) unix.Stat_t {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Lstat(filepath.Join(elements...), &stat))
	return stat
}

// readTree describes a folder, in order.
func readTree(t testing.TB, dir string) tree {
	t.Helper()
	var files tree
	must(t, filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == dir {
			return err
		}
		line, usualMode := file[len(dir)+1:], uint32(0o644)
		switch {
		case entry.IsDir():
			line, usualMode = line+"/", 0o755
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(file)
			must(t, err)
			line, usualMode = line+"->"+target, 0o777
		case entry.Type().IsRegular():
			content, err := os.ReadFile(file)
			must(t, err)
			line += "=" + string(content)
		}
		stat := lstat(t, file)
		if mode := stat.Mode & 0o7777; mode != usualMode {
			line += fmt.Sprintf(" %o", mode)
		}
		if stat.Uid != 0 || stat.Gid != 0 {
			line += fmt.Sprintf(" %d:%d", stat.Uid, stat.Gid)
		}
		files = append(files, line)
		return nil
	}))
	slices.Sort(files)
	return files
}

// wantTree compares a folder with a tree, which need not list plain folders that have content.
func wantTree(t testing.TB, dir string, files tree) {
	t.Helper()
	if got, want := readTree(t, dir), readTree(t, files.create(t)); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func wantError(t testing.TB, err error, code api.Code, words string) {
	t.Helper()
	if !errdefs.Is(err, code) || !strings.Contains(err.Error()+" "+errdefs.From(err).Hint, words) {
		t.Errorf("got the error %v, want %s with %q", err, code, words)
	}
}

func open(t testing.TB, dir string, options ContextOptions) *Context {
	t.Helper()
	files, err := OpenContext(dir, options)
	must(t, err)
	t.Cleanup(func() { must(t, files.Close()) })
	return files
}

// copyOf returns an instruction from its words: the sources, and then the destination.
func copyOf(words string) dockerfile.Copy {
	var step dockerfile.Copy
	for word := range strings.FieldsSeq(words) {
		flag, value, _ := strings.Cut(word, "=")
		switch flag {
		case "--chown":
			step.Chown = value
		case "--chmod":
			step.Chmod = value
		case "--exclude":
			step.Excludes = append(step.Excludes, value)
		case "--parents":
			step.Parents = true
		case "--unpack":
			step.UnpackPaths = true
		default:
			step.Paths = append(step.Paths, word)
		}
	}
	last := len(step.Paths) - 1
	step.Paths, step.Dest = step.Paths[:last], step.Paths[last]
	return step
}

// upload carries out an instruction with the context dir.
func upload(t testing.TB, guest *agentclient.Client, dir, root string, step dockerfile.Copy) error {
	t.Helper()
	prepared, err := Prepare(t.Context(), open(t, dir, ContextOptions{}), Downloader{}, step)
	if err != nil {
		return err
	}
	defer prepared.Close()
	return prepared.Send(t.Context(), guest, root)
}

// digestOf is the digest that a build of its own gets for a whole context.
func digestOf(t testing.TB, dir string, options ContextOptions) string {
	t.Helper()
	files, err := OpenContext(dir, options)
	must(t, err)
	prepared, err := Prepare(t.Context(), files, Downloader{}, copyOf(". /"))
	must(t, err)
	must(t, files.Close())
	return prepared.Digest
}
