package inroot

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// Tree is a Root, or a view of one that leaves files out.
type Tree interface {
	Lstat(file string) (unix.Stat_t, error)
	Readlink(file string) (string, error)
	// Names may include some for which Lstat then finds nothing.
	Names(dir string) ([]string, error)
}

// Type returns a file's type, such as unix.S_IFDIR.
func Type(stat *unix.Stat_t) uint32 {
	return uint32(stat.Mode) & unix.S_IFMT //nolint:unconvert // Mode is narrower on macOS.
}

// Resolve follows every link in a path, and returns where it leads. That place need not exist.
func Resolve(tree Tree, file string) (string, error) {
	resolved := "/"
	rest := path.Join("/", file)
	links := 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, name)
		if name == "" || name == "." || name == ".." {
			resolved = next
			continue
		}
		stat, err := tree.Lstat(next)
		if err != nil && !hostfs.IsMissing(err) {
			return "", err
		}
		if err != nil || Type(&stat) != unix.S_IFLNK {
			resolved = next
			continue
		}
		links++
		if links > maxLinks {
			return "", PathError("resolve", file, unix.ELOOP)
		}
		target, err := tree.Readlink(next)
		if err != nil {
			return "", err
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	return resolved, nil
}
