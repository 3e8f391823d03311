// Package files is the agent's side of the file calls. It runs no program, so
// the calls work in an image that has none.
package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// User is the guest's user for whom file calls are made. It decides how paths are resolved and
// who owns new files. The calls themselves have the agent's rights.
type User struct {
	// Dir is where relative paths start, and Home where ~ does.
	Dir, Home string
	// Owner owns the files that are made. It is nil when that is the agent's own user.
	Owner *archive.Owner
	// Env is what git would run with as a command, which decides what it ignores.
	Env gitrepo.Environment
	// ReadNames, if it is set, lists a folder in a mount faster than the kernel can. It returns
	// the first names that come after a given one in byte order, at most limit, and whether more
	// follow. dir is absolute and has no links. If ok is false, the folder is read as any other.
	ReadNames func(dir, after string, limit int) (entries []Name, more, ok bool)
	// UserName and GroupName return the name that an id has in the guest, if it has one.
	UserName, GroupName func(id uint32) string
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

// Spellings returns the absolute paths that a path stands for: as it is written, with the links
// in its folder resolved, and with all links resolved. It need not exist.
func (u User) Spellings(path string) []string {
	path = u.clean(path)
	inFolder := filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
	return slices.Compact([]string{path, inFolder, resolveExisting(path)})
}

// resolveExisting resolves the links in as much of an absolute path as exists.
func resolveExisting(path string) string {
	if path == "/" {
		return path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(resolveExisting(filepath.Dir(path)), filepath.Base(path))
}

// openRegular refuses pipes and devices, which could block or never end.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if err := requireRegular(path, info); err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return file, info, err
}

func requireRegular(path string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return errdefs.New(api.CodeInvalidArgument, "%s is a folder", path).
			WithHint("See what it holds with `mirage file ls` (file_list).")
	case !info.Mode().IsRegular():
		return errdefs.New(api.CodeInvalidArgument, "%s is a device, pipe or socket", path).
			WithHint("Use it from a command, with `mirage exec` (vm_exec).")
	}
	return nil
}

func describe(path string, info fs.FileInfo) wire.FileInfo {
	described := wire.FileInfo{
		Path:     path,
		Mode:     info.Mode(),
		Size:     info.Size(),
		Modified: info.ModTime(),
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		described.UID = stat.Uid
		described.GID = stat.Gid
	}
	return described
}
