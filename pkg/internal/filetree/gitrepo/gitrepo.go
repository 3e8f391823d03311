// Package gitrepo reads and writes the files of a Git repository, apart from its objects. It never
// runs git: the host need not have it, and a guest may have written what it would obey.
package gitrepo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// Repository says where the parts of a repository are.
type Repository struct {
	// WorkTree is the folder that holds .git.
	WorkTree string
	// GitDir has the index and HEAD. It is not .git when that is a file, as in a
	// submodule or a linked worktree.
	GitDir string
	// CommonDir has the configuration and the hooks, which linked worktrees share.
	CommonDir string
}

// Open returns the repository whose work tree is dir. The error is fs.ErrNotExist
// when there is none.
func Open(dir string) (Repository, error) {
	repository := Repository{WorkTree: dir, GitDir: filepath.Join(dir, ".git")}
	info, err := os.Stat(repository.GitDir)
	if err != nil {
		return Repository{}, asMissing(err)
	}
	if !info.IsDir() {
		content, err := ReadFile(repository.GitDir, MaxPointerSize)
		if err != nil {
			return Repository{}, err
		}
		target, ok := ParseGitFile(content)
		if !ok {
			return Repository{}, fs.ErrNotExist
		}
		repository.GitDir = resolve(dir, target)
	}

	// Without a commondir file the path is empty, which resolves to GitDir itself.
	common, err := ReadFile(filepath.Join(repository.GitDir, "commondir"), MaxPointerSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Repository{}, err
	}
	repository.CommonDir = resolve(repository.GitDir, strings.TrimRight(string(common), "\r\n"))
	return repository, nil
}

// Find returns the innermost repository that holds dir, which is absolute.
func Find(dir string) (Repository, error) {
	for {
		repository, err := Open(dir)
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return repository, err
		}
		dir = filepath.Dir(dir)
	}
}

// IsWorkTree reports whether dir is the top of a repository. A .git file counts even if
// its Git folder is missing, as in the copy of a submodule.
func IsWorkTree(dir string) bool {
	path := filepath.Join(dir, ".git")
	content, err := ReadFile(path, MaxPointerSize)
	if err != nil {
		return IsGitDir(path)
	}
	_, ok := ParseGitFile(content)
	return ok
}

// IsGitDir reports whether dir is a Git folder by its content, as a bare repository is.
func IsGitDir(dir string) bool {
	if head, err := os.Lstat(filepath.Join(dir, "HEAD")); err != nil || head.IsDir() {
		return false
	}
	for _, name := range []string{"objects", "refs"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}

// OwnConfig returns the settings of the repository's one file, without its includes. Only
// these say how the repository is stored. A file that cannot be read has none.
func (r Repository) OwnConfig() Config {
	data, _ := ReadFile(filepath.Join(r.CommonDir, "config"), MaxConfigSize)
	config, _ := ParseConfig(data)
	return config
}

// ObjectFormat returns the repository's hash function.
func (r Repository) ObjectFormat() gitobject.Format {
	if r.OwnConfig().Get("extensions.objectformat") == "sha256" {
		return gitobject.SHA256
	}
	return gitobject.SHA1
}

// PackFolder holds the packs, below CommonDir.
const PackFolder = "objects/pack"

// MaxPointerSize bounds the files that hold one path.
const MaxPointerSize = 8 << 10

// ParseGitFile returns the path in a .git that is a file.
func ParseGitFile(content []byte) (target string, ok bool) {
	return strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), "gitdir: ")
}

// Resolve is Environment.Resolve for this process.
func Resolve(base, path string) string { return Environment{}.Resolve(base, path) }

func resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

// RealPath follows links. It returns a path that leads nowhere as it is.
func RealPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// ErrTooLarge says that a file is past the limit of its reader.
var ErrTooLarge = errors.New("too large")

// ReadFile reads a regular file of at most limit bytes. It never waits for a pipe.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, _, err := OpenFile(path, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// OpenFile opens what ReadFile would read, and returns its size.
func OpenFile(path string, limit int64) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, asMissing(err)
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = fs.ErrNotExist
	case info.Size() > limit:
		err = fmt.Errorf("%s is %w: the limit is %d bytes", path, ErrTooLarge, limit)
	default:
		return file, info.Size(), nil
	}
	_ = file.Close()
	return nil, 0, err
}

// asMissing gives one error to all the ways in which a path leads to nothing.
func asMissing(err error) error {
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
		return fs.ErrNotExist
	}
	return err
}
