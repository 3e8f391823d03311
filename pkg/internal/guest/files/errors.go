package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// explain says what went wrong with a path in terms of the call, not the system call.
func explain(err error) error {
	if _, explained := errors.AsType[*api.Error](err); explained {
		return err
	}
	failure, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return err
	}
	const listHint = "Look around with `mirage file ls` (file_list)."
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOENT:
		return errdefs.New(api.CodeNotFound, "%s does not exist in the guest", failure.Path).
			WithHint("%s%s", suggestName(failure.Path), listHint)
	case syscall.EISDIR, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL:
		return errdefs.New(api.CodeInvalidArgument, "%s in the guest: %w", failure.Path, errno).
			WithHint(listHint)
	case syscall.EIO, syscall.ENODEV, syscall.ENODATA, syscall.EOPNOTSUPP, syscall.ESPIPE,
		syscall.ESRCH:
		return errdefs.New(api.CodeUnsupported,
			"the guest's kernel cannot %s %s: %w", failure.Op, failure.Path, errno).
			WithHint("Many files in /proc and /sys answer so. For another, see the kernel's log " +
				"with `mirage logs NAME --source console` (vm_logs).")
	case syscall.ENOSPC:
		return errdefs.New(api.CodeNoSpace, "the guest has no space left for %s", failure.Path).
			WithHint("Delete files there, " +
				"or grow its disk with `mirage set NAME --disk-size` (vm_configure).")
	default:
		return errdefs.From(err)
	}
}

// suggestName offers names for the first part of a path that is missing.
func suggestName(missing string) string {
	parent := filepath.Dir(missing)
	dir, err := os.OpenFile(parent, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) && parent != missing {
		return suggestName(parent)
	}
	if err != nil {
		return ""
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1000)
	// The name itself is there if it is a link to nothing.
	name := filepath.Base(missing)
	return suggest.Name(name, slices.DeleteFunc(names, func(other string) bool { return other == name }))
}
