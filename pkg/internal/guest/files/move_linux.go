package files

import (
	"context"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// moveAcross moves to another file system. The copy appears whole, and only then does the original go.
func moveAcross(ctx context.Context, from, to string) error {
	// This refuses a folder with a mount in it, which would be emptied but not copied.
	if err := countForDelete(ctx, &wire.Deleted{Path: from}, true); err != nil {
		return err
	}
	temporary, err := os.MkdirTemp(filepath.Dir(to), hostfs.PartialPrefix+"*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temporary)
	copied := filepath.Join(temporary, filepath.Base(to))
	if err := CopyTree(from, copied); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := os.Rename(copied, to); err != nil {
		return err
	}
	return os.RemoveAll(from)
}
