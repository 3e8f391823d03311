package hostfs

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"

	"golang.org/x/sys/unix"
)

// Clone makes dst, which must not exist, an independent, owner-writable copy
// of src. It shares blocks where the file system can, and keeps holes where it
// cannot.
func Clone(src, dst string) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	return CloneFile(context.Background(), in, dst)
}

// CloneFile is Clone for a file that is open already.
func CloneFile(ctx context.Context, in *os.File, dst string) error {
	if err := reflink(in, dst); err == nil {
		return os.Chmod(dst, 0o600)
	}
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := CopyContent(ctx, out, in); err != nil {
		_ = out.Close()
		_ = os.Remove(dst)
		return err
	}
	if err := syncAndClose(out); err != nil {
		_ = os.Remove(dst)
		return err
	}
	return nil
}

// Share makes the never-changing file src available as dst at the least cost:
// a hard link, or a clone across file systems and owners.
func Share(src, dst string) error {
	err := os.Link(src, dst)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	return Clone(src, dst)
}

// Extent is a range of a file that holds data.
type Extent struct{ Offset, Length int64 }

// Extents yields the parts of file that are not holes. It moves the file's offset.
func Extents(file *os.File) iter.Seq2[Extent, error] {
	return func(yield func(Extent, error) bool) {
		var end int64
		for {
			start, err := file.Seek(end, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) { // There is no more data.
				return
			}
			if err != nil {
				yield(Extent{}, err)
				return
			}
			end, err = file.Seek(start, unix.SEEK_HOLE)
			if err != nil {
				yield(Extent{}, err)
				return
			}
			if !yield(Extent{Offset: start, Length: end - start}, nil) {
				return
			}
		}
	}
}
