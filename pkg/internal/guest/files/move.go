package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Move gives a file, a link or a folder another path. It replaces a file there, but never a folder.
func (u User) Move(ctx context.Context, request wire.MoveFile) (wire.FileInfo, error) {
	from := u.clean(request.From)
	to := u.clean(request.To)
	if err := u.move(ctx, from, to); err != nil {
		return wire.FileInfo{}, explainMove(from, to, err)
	}
	moved, err := u.newDetailer().describe(to)
	return moved, explain(err)
}

func (u User) move(ctx context.Context, from, to string) error {
	// No parent is made for a file that does not exist.
	if _, err := os.Lstat(from); err != nil || from == to {
		return err
	}
	if err := u.Owner.MkdirAll(filepath.Dir(to)); err != nil {
		return err
	}
	err := os.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		return moveAcross(ctx, from, to)
	}
	return err
}

func explainMove(from, to string, err error) error {
	failure, ok := errors.AsType[*os.LinkError](err)
	if !ok {
		return explain(err)
	}
	errno, _ := errors.AsType[syscall.Errno](failure.Err)
	switch errno {
	case syscall.EEXIST, syscall.ENOTEMPTY, syscall.EISDIR:
		return errdefs.New(api.CodeAlreadyExists, "%s is a folder, which a move does not replace", to).
			WithHint("To move something into it, add the new name to the path.")
	case syscall.EINVAL, syscall.ENOTDIR, syscall.EBUSY:
		return errdefs.New(api.CodeInvalidArgument, "cannot move %s to %s: %w", from, to, errno).
			WithHint("A folder cannot replace a file or go into itself, and a mount point cannot move.")
	default:
		return errdefs.New(errdefs.From(errno).Code, "cannot move %s to %s: %w", from, to, errno).
			WithHint("Check both folders for a read-only mount, a hidden name or a full disk.")
	}
}
