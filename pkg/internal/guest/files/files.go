// Package files is the agent's side of the file calls. It runs no program, so
// the calls work in an image that has none.
package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// User is the one for whom calls are made. They have the agent's own rights.
type User struct {
	// Dir is where relative paths start, and Home where ~ does.
	Dir, Home string
	// Owner gets what is new. It is nil when that is the agent's own user.
	Owner *archive.Owner
	// Env is what git would run with as a command, which decides what it ignores.
	Env gitrepo.Environment
}

// resolve makes a path absolute. It keeps a final slash, which says "folder".
func (u User) resolve(path string) string {
	switch {
	case filepath.IsAbs(path):
		return path
	case path == "~" || strings.HasPrefix(path, "~/"):
		return strings.TrimSuffix(u.Home, "/") + "/" + strings.TrimPrefix(path[1:], "/")
	default:
		return strings.TrimSuffix(u.Dir, "/") + "/" + path
	}
}

func (u User) clean(path string) string { return filepath.Clean(u.resolve(path)) }

// Pack writes a file or a tree to w.
func (u User) Pack(request wire.Pack, w io.Writer) (archive.Report, error) {
	// The host caches the disk already, and filling the guest's cache costs more than the read.
	const large = 64 << 20
	report, err := archive.Pack(w, archive.Source{
		Path: u.clean(request.Path), Filter: request.Filter, GitEnv: u.Env,
		PlainTar: !request.Pieces, UncachedFrom: large,
	})
	return report, explain(err)
}

// Unpack writes what Pack made on the host.
func (u User) Unpack(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
	path, report, err := archive.Unpack(r, archive.Target{
		Path: u.resolve(request.Path), Name: request.Name,
		Trusted: true, Owner: u.Owner, KeepsHardLinks: true,
	})
	return wire.Unpacked{Path: path, Report: report}, explain(err)
}

// explain says what went wrong with a path in terms of the call, not the system call.
func explain(err error) error {
	failure, ok := errors.AsType[*fs.PathError](err)
	if _, explained := errors.AsType[*api.Error](err); explained || !ok {
		return err
	}
	const listHint = "Look around with `mirage file ls` (file_list)."
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT:
		return errdefs.New(api.CodeNotFound, "%s does not exist in the guest", failure.Path).WithHint("%s%s", suggestName(failure.Path), listHint)
	case syscall.EISDIR, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL:
		return errdefs.New(api.CodeInvalidArgument, "%s in the guest: %w", failure.Path, errno).WithHint(listHint)
	case syscall.EIO, syscall.ENODEV, syscall.ENODATA, syscall.EOPNOTSUPP, syscall.ESPIPE, syscall.ESRCH:
		return errdefs.New(api.CodeUnsupported, "the guest's kernel cannot %s %s: %w", failure.Op, failure.Path, errno).
			WithHint("Many files in /proc and /sys answer so. For another, see the kernel's log with `mirage logs NAME --source console` (vm_logs).")
	case syscall.ENOSPC:
		return errdefs.New(api.CodeNoSpace, "the guest has no space left for %s", failure.Path).
			WithHint("Delete files there, or grow its disk with `mirage set NAME --disk-size` (vm_configure).")
	default:
		return errdefs.From(err)
	}
}

func suggestName(missing string) string {
	dir, err := os.OpenFile(filepath.Dir(missing), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return ""
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1000)
	return suggest.Name(filepath.Base(missing), names)
}

// openRegular refuses pipes and devices, which could block or never end.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		err = requireRegular(path, info)
	}
	if err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return file, info, err
}

func requireRegular(path string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return errdefs.New(api.CodeInvalidArgument, "%s is a folder", path).WithHint("See what it holds with `mirage file ls` (file_list).")
	case !info.Mode().IsRegular():
		return errdefs.New(api.CodeInvalidArgument, "%s is a device, pipe or socket", path).WithHint("Use it from a command, with `mirage exec` (vm_exec).")
	}
	return nil
}

func describe(path string, info fs.FileInfo) wire.FileInfo {
	described := wire.FileInfo{Path: path, Mode: info.Mode(), Size: info.Size(), Modified: info.ModTime()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		described.UID, described.GID = stat.Uid, stat.Gid
	}
	return described
}
