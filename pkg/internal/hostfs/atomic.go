// Package hostfs has the file operations with which Mirage stores its state: atomic writes,
// locks that are released when their holder dies, and copy-on-write clones.
package hostfs

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// PartialPrefix begins the name of a file that is still being written.
const PartialPrefix = ".partial-"

// Replace gives path the content that write produces. A reader, or the next
// boot after a power cut, sees the old content or the new, never a part.
func Replace(path string, perm fs.FileMode, write func(*os.File) error) error {
	return ReplaceThrough(PartialPrefix, path, perm, write)
}

// ReplaceThrough is Replace with a temporary file whose name is prefix and a number.
func ReplaceThrough(prefix, path string, perm fs.FileMode, write func(*os.File) error) (err error) {
	file, err := os.CreateTemp(filepath.Dir(path), prefix+"*")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			_ = os.Remove(file.Name())
		}
	}()
	if err := write(file); err != nil {
		return err
	}
	if err := file.Chmod(perm); err != nil {
		return err
	}
	if err := syncAndClose(file); err != nil {
		return err
	}
	return Rename(file.Name(), path)
}

// CreateUnnamed returns a scratch file in dir that has no name, so it cannot be left behind.
func CreateUnnamed(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, PartialPrefix+"*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// WriteFile is Replace for an owner-only file whose content is at hand.
func WriteFile(path string, data []byte) error {
	return Replace(path, 0o600, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// Rename moves a file or folder and makes the move durable.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// Sync flushes a file or a folder to the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return syncAndClose(file)
}

// SyncAll flushes the named files of a folder. It asks for many at once, so that the file system
// serves them with one commit of its journal.
func SyncAll(dir string, names []string) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, name := range names {
		group.Go(func() error { return Sync(filepath.Join(dir, name)) })
	}
	return group.Wait()
}

// syncAndClose closes the file even if it cannot be flushed.
func syncAndClose(file *os.File) error {
	return errors.Join(file.Sync(), file.Close())
}

// WriteJSON stores a record atomically. The record needs a "format" field.
func WriteJSON[T any](path string, record T) error { return writeJSON(path, record, WriteFile) }

// WriteJSONWithoutSync is WriteJSON with the guarantees of ReplaceWithoutSync.
func WriteJSONWithoutSync[T any](path string, record T) error {
	return writeJSON(path, record, ReplaceWithoutSync)
}

func writeJSON[T any](path string, record T, write func(path string, data []byte) error) error {
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	return write(path, append(data, '\n'))
}

const maxRecordSize = 8 << 20

// ReadJSON loads a record whose "format" field is between 1 and newest.
func ReadJSON[T any](path string, newest int) (T, error) {
	var record T
	file, err := os.Open(path)
	if err != nil {
		return record, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordSize))
	if err != nil {
		return record, err
	}
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil || header.Format < 1 {
		return record, errdefs.New(api.CodeCorrupt, "%s is not a Mirage record", path)
	}
	if header.Format > newest {
		return record, errdefs.New(api.CodeUnsupported,
			"%s has format %d, and this Mirage reads up to %d", path, header.Format, newest).
			WithHint("A newer Mirage wrote it. Upgrade Mirage; the file was left as it is.")
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, errdefs.New(api.CodeCorrupt, "%s is damaged: %w", path, err)
	}
	return record, nil
}

// ReplaceWithoutSync gives a file new content in one step, and leaves it to the system when that
// reaches the disk. A power cut can leave the file empty. Writers of one path must take turns.
func ReplaceWithoutSync(path string, data []byte) error {
	temporary := path + ".new"
	if err := os.WriteFile(temporary, data, 0o600); err != nil {
		return err
	}
	// ext4 starts to write a file out when it is renamed over another, but not when the two
	// are exchanged. An exchange fails if there is no old file, and on some file systems.
	if Exchange(temporary, path) != nil {
		return os.Rename(temporary, path)
	}
	_ = os.Remove(temporary) // the next call writes over one that stays
	return nil
}

// IsEmpty reports whether a file exists and holds nothing, as ReplaceWithoutSync may leave it.
func IsEmpty(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0
}
