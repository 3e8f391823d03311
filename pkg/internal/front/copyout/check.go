package copyout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// CheckTarget refuses a target that no copy could land at, before any work is done
// whose result would have nowhere to go.
func CheckTarget(target archive.Target, writable []string) error {
	// Whether a file or a folder will come is not known yet, so either has to fit.
	landing, err := target.Landing(false)
	if err != nil {
		landing, err = target.Landing(true)
	}
	if err != nil {
		return err
	}
	folder := filepath.Dir(landing)
	if info, err := os.Lstat(landing); err == nil && info.IsDir() {
		folder = landing
	}
	guard, err := protect.New(folder, writable)
	if err != nil {
		return err
	}
	if _, err := guard.Write(landing); err != nil {
		return explain(err)
	}
	return checkWritable(folder)
}

// checkWritable creates a file, since permissions do not show a read-only or special file system.
func checkWritable(folder string) error {
	existing := folder
	for {
		if _, err := os.Lstat(existing); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		existing = filepath.Dir(existing)
	}
	probe, err := hostfs.CreateUnnamed(existing)
	if err != nil {
		return errdefs.New(api.CodeDenied,
			"cannot write in %s on the host: %w", existing, errors.Unwrap(err)).
			WithHint("Copy to a folder that you can write.")
	}
	return probe.Close()
}

// CheckFile refuses a protected path for a file that Mirage itself makes of a guest's
// data, such as an export.
func CheckFile(path string) error {
	guard, err := protect.New(filepath.Dir(path), nil)
	if err != nil {
		return err
	}
	err = guard.Put(path, func() error { return nil }) // It only asks, and writes nothing.
	if refusal, ok := errors.AsType[*protect.Refusal](err); ok {
		return errdefs.New(api.CodeDenied, "%w", refusal).WithHint("Name another file.")
	}
	return err
}
