package files

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Delete removes a file, a link or a folder. It looks at everything first, and
// removes nothing if it meets a mount: that could be a folder of the host.
func (u User) Delete(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
	deleted := wire.Deleted{Path: u.clean(request.Path)}
	if err := countForDelete(ctx, &deleted, request.Recursive); err != nil {
		return deleted, explain(err)
	}
	if request.DryRun {
		return deleted, nil
	}
	return deleted, explain(os.RemoveAll(deleted.Path))
}

// countForDelete counts what is at deleted.Path into deleted. It fails if that may not be deleted.
func countForDelete(ctx context.Context, deleted *wire.Deleted, recursive bool) error {
	info, err := os.Lstat(deleted.Path)
	if err != nil {
		return err
	}
	parent, err := os.Stat(filepath.Dir(deleted.Path))
	if err != nil {
		return err
	}
	count := func(path string, info fs.FileInfo) error {
		switch {
		case path == "/" || isMountPoint(path) || (info.IsDir() && !sameDevice(info, parent)):
			return errdefs.New(api.CodeInvalidArgument,
				"%s is where a file system is mounted, so nothing was deleted", path).
				WithHint("Delete the entries inside it or beside it one by one, or unmount it first.")
		case info.IsDir():
			deleted.Folders++
		default:
			deleted.Files++
			deleted.Bytes += info.Size()
		}
		return ctx.Err()
	}
	if err := count(deleted.Path, info); err != nil {
		return err
	}
	if !info.IsDir() {
		return nil
	}
	return pathfilter.Walk(deleted.Path, pathfilter.Filter{}, func(entry pathfilter.Entry) error {
		if !recursive {
			return errdefs.New(api.CodeInvalidArgument, "the folder %s is not empty", deleted.Path).
				WithHint("Delete it with all that it holds by adding --recursive (recursive).")
		}
		return count(filepath.Join(deleted.Path, entry.Path), entry.FileInfo)
	})
}

func sameDevice(a, b fs.FileInfo) bool {
	statA, okA := a.Sys().(*syscall.Stat_t)
	statB, okB := b.Sys().(*syscall.Stat_t)
	return okA && okB && statA.Dev == statB.Dev
}
