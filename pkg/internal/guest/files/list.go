package files

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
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
	detailer := u.newDetailer()
	if request.Detailed {
		listing.Self.Details = detailer.detailsOf(path, listing.Self)
	}
	target, err := os.Stat(path)
	if err != nil || !target.IsDir() || request.Page.Items == 0 {
		return listing, nil //nolint:nilerr // A dangling link is described like any other.
	}
	walk, err := u.newSelection(path, request.Path, request.Glob, request.Filter)
	if err != nil {
		return wire.Listing{}, err
	}
	if !request.Recursive && !strings.Contains(request.Glob, "**") {
		walk.depth = walk.globDepth()
	}
	if request.Depth > 0 {
		walk.depth = request.Depth
	}
	walk.from = request.After
	walk.skip = listing.Skips.Add
	// reported has the skips up to the page's last entry. The next page meets later ones again.
	var reported wire.Skips
	listing.More, err = walk.each(ctx, func(entry pathfilter.Entry) bool {
		if entry.Path == request.After {
			return true
		}
		described := describe(entry.Path, entry)
		if entry.Mode().Type() == fs.ModeSymlink {
			described.Target, _ = entry.Readlink()
		}
		if request.Detailed {
			described.Details = detailer.detailsOf(filepath.Join(path, entry.Path), described)
		}
		if !request.Page.Take(described) {
			listing.Skips = reported
			return false
		}
		listing.Entries = append(listing.Entries, described)
		reported = slices.Clone(listing.Skips)
		return true
	})
	return listing, explain(err)
}
