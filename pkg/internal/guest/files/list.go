package files

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/tree"
)

// List describes a path and, if it is or leads to a folder, a page of its content.
func (u User) List(ctx context.Context, request wire.ListFiles) (wire.Listing, error) {
	path := u.clean(request.Path)
	info, err := os.Lstat(path)
	if err != nil {
		return wire.Listing{}, explain(err)
	}
	listing := wire.Listing{Self: describe(path, info)}
	listing.Self.Target, _ = os.Readlink(path)
	if info, err := os.Stat(path); err != nil || !info.IsDir() || request.Page.Items == 0 {
		return listing, nil //nolint:nilerr // A dangling link is described like any other.
	}
	walk := selection{top: path, glob: request.Glob, filter: request.Filter, from: request.After}
	if !request.Recursive && !strings.Contains(request.Glob, "**") {
		walk.depth = 1 + strings.Count(strings.Trim(strings.TrimPrefix(request.Glob, "./"), "/"), "/")
	}
	listing.More, err = walk.each(ctx, func(entry tree.Entry) bool {
		if entry.Path == request.After {
			return true
		}
		described := describe(entry.Path, entry)
		if entry.Mode().Type() == fs.ModeSymlink {
			described.Target, _ = entry.Readlink()
		}
		if !request.Page.Take(described) {
			return false
		}
		listing.Entries = append(listing.Entries, described)
		return true
	})
	return listing, err
}

// selection is a walk that can be taken up again.
type selection struct {
	top, glob string
	filter    tree.Filter
	// from is the first path to visit.
	from string
	// depth is how many levels to visit, or 0 for all.
	depth int
}

// each visits the selected entries until visit returns false, and reports whether it did.
func (s selection) each(ctx context.Context, visit func(tree.Entry) bool) (stopped bool, err error) {
	var wanted tree.Rules
	if s.glob != "" {
		if wanted, err = tree.Compile(s.glob); err != nil {
			return false, err
		}
	}
	s.filter.SkipUnreadable = true
	err = tree.Walk(s.top, s.filter, func(entry tree.Entry) error {
		behind := tree.Compare(entry.Path, s.from) < 0
		if behind && !strings.HasPrefix(s.from, entry.Path+"/") {
			return fs.SkipDir
		}
		if !behind && (wanted == nil || wanted.Match(entry.Path, entry.IsDir())) && !visit(entry) {
			stopped = true
			return fs.SkipAll
		}
		if entry.IsDir() && (strings.Count(entry.Path, "/")+1 == s.depth || isKernelFolder(filepath.Join(s.top, entry.Path))) {
			return fs.SkipDir
		}
		return ctx.Err()
	})
	return stopped, explain(err)
}

// isKernelFolder names the folders that a walk enters only when it starts there.
func isKernelFolder(path string) bool { return path == "/proc" || path == "/sys" || path == "/dev" }
