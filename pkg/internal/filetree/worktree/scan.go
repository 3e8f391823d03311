package worktree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// Scanner lists the files and links that Git would take from a folder: those that it
// tracks, and those that no ignore rule names. It never enters a .git.
//
// It is apart from pathfilter.Walker because every diff runs it over the whole tree, often in
// an emulated guest. So it makes one system call for each file, and three for each folder.
type Scanner struct {
	Ignore gitignore.Folder
	// LeavesOut says what else to pass over. It is asked about each folder before its content.
	LeavesOut func(path string, isDir bool) bool
	// Nested, if set, is told of each folder below the top that has a .git.
	Nested func(path string)
	// Visit gets each entry, without its hash, in the order of pathfilter.Compare.
	Visit func(manifest.Entry) error
}

// Scan lists the tree.
func (t *Tree) Scan(ctx context.Context, scanner Scanner) error {
	s := &scan{Scanner: scanner, tree: t, began: time.Now()}
	top, names, err := list(place{dir: t.top(), name: "."})
	if err != nil {
		return t.pathError("read", "", err)
	}
	defer top.Close()
	return s.visitAll(ctx, int(top.Fd()), names, "", scanner.Ignore)
}

type scan struct {
	Scanner
	tree  *Tree
	began time.Time
	count int
}

// list opens a folder, and returns its names in order.
func list(at place) (*os.File, []string, error) {
	fd, err := unix.Openat(at.dir, at.name, openFolder, 0)
	if err != nil {
		return nil, nil, err
	}
	folder := os.NewFile(uintptr(fd), at.name)
	names, err := pathfilter.SortedNames(folder)
	if err != nil {
		_ = folder.Close()
		return nil, nil, err
	}
	return folder, names, nil
}

// visitAll visits the content of a folder, whose path is prefix: empty, or with a final slash.
func (s *scan) visitAll(
	ctx context.Context, dir int, names []string, prefix string, ignore gitignore.Folder,
) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, name := range names {
		if name == ".git" || strings.HasPrefix(name, workFolderPrefix) {
			continue
		}
		if err := s.visit(ctx, place{dir: dir, name: name}, prefix+name, ignore); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) visit(ctx context.Context, at place, path string, ignore gitignore.Folder) error {
	entry, describeErr := describe(at, path, s.began)
	isDir := entry.Kind == manifest.Folder
	if s.LeavesOut(path, isDir) {
		return nil
	}
	ignored, err := ignore.Ignores(at.name, isDir)
	if err != nil || ignored {
		return err
	}
	// A file that is too large is no fault if it is left out.
	if describeErr != nil {
		return s.tree.pathError("read", path, describeErr)
	}
	if isDir {
		return s.enter(ctx, at, path, ignore)
	}
	if !entry.Kind.HasContent() {
		return nil
	}
	s.count++
	if s.count > manifest.MaxFiles {
		return manifest.ErrTooManyFiles()
	}
	return s.Visit(entry)
}

func (s *scan) enter(ctx context.Context, at place, path string, outer gitignore.Folder) error {
	if err := manifest.CheckPath(path); err != nil {
		return err
	}
	folder, names, err := list(at)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return errdefs.From(s.tree.pathError("read", path, err)).
			WithHint("Make it readable, or leave it out with .gitignore or --exclude (exclude).")
	}
	defer folder.Close()
	if _, hasGit := slices.BinarySearch(names, ".git"); hasGit && s.Nested != nil {
		s.Nested(path)
	}
	ignore, err := outer.EnterListed(at.name, names)
	if err != nil {
		return err
	}
	return s.visitAll(ctx, int(folder.Fd()), names, path+"/", ignore)
}
