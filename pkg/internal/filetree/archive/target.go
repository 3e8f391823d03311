package archive

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Target is where a stream lands, by the rules of docker cp: in Path when that
// is a folder or ends in a slash, and otherwise as Path. Missing parents are made.
type Target struct {
	Path string
	// Name is what the copy is called in a folder. When it is empty, the content
	// of a copied folder is merged into Path itself. See NameOf.
	Name string

	// Trusted says that the sender may do anything here. Its links may then
	// leave the tree, and existing links to folders are followed.
	Trusted bool
	// KeepsAllLinks lets the links of a sender that is not trusted leave the tree. The copy
	// still writes through none.
	KeepsAllLinks bool
	// Owner, when set, owns everything new.
	Owner *Owner
	// KeepsHardLinks has a replaced file with several names written in place, so that
	// all of them get the content. Those names may be anywhere.
	KeepsHardLinks bool
	// OffLimits lists folders that nothing is written into.
	OffLimits []string
	// BeforeReplace, when set, is called with the path of each file or link that is
	// about to be replaced. If it fails, so does the copy.
	BeforeReplace func(path string) error
	// MaxBytes and MaxEntries replace the default limits.
	MaxBytes   int64
	MaxEntries int
}

// NameOf returns the Target.Name for a source as the user spelled it: its last
// element, or nothing for "dir/." and the like.
func NameOf(source string) string {
	if name := filepath.Base(source); validName(name) {
		return name
	}
	return ""
}

func validName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// Landing returns the path at which a file, or a folder, would land.
func (t Target) Landing(isDir bool) (string, error) {
	parent, name, err := t.place(isDir)
	return filepath.Join(parent, name), err
}

// place returns the folder in which the copy lands and its name there. The name
// is "." for a merge into the folder itself.
func (t Target) place(isDir bool) (parent, name string, err error) {
	if t.Name != "" && !validName(t.Name) {
		return "", "", errdefs.New(api.CodeInvalidArgument, "%q is not a file name", t.Name)
	}
	path := filepath.Clean(t.Path)
	info, err := os.Stat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	exists := err == nil
	wantsFolder := strings.HasSuffix(t.Path, "/") || strings.HasSuffix(t.Path, "/.")
	switch {
	case exists && !info.IsDir():
		return placeOverFile(path, info, isDir || wantsFolder)
	case !exists && (isDir || !wantsFolder):
		return filepath.Dir(path), filepath.Base(path), nil
	case t.Name != "":
		return path, t.Name, nil
	case isDir:
		return path, ".", nil
	default:
		return "", "", errdefs.New(api.CodeInvalidArgument, "the source is a file, but was named as a folder").
			WithHint("Leave the final /. off the source.")
	}
}

// placeOverFile is place for a path that exists, and is not a folder.
func placeOverFile(path string, info fs.FileInfo, needsFolder bool) (parent, name string, err error) {
	if needsFolder {
		return "", "", errdefs.New(api.CodeAlreadyExists, "%s exists and is not a folder", path).
			WithHint("Copy to another path, or delete it first.")
	}
	// A copy replaces what has its name, so root could replace /dev/null with a file.
	if !info.Mode().IsRegular() {
		return "", "", errdefs.New(api.CodeInvalidArgument, "%s is %s", path, skipSpecial).
			WithHint("Copy to a file or a folder.")
	}
	path, err = filepath.EvalSymlinks(path)
	if err != nil {
		return "", "", err
	}
	return filepath.Dir(path), filepath.Base(path), nil
}

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// MkdirAll is os.MkdirAll with the new folders given to o, which may be nil.
func (o *Owner) MkdirAll(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	case !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path):
		return err
	}
	if err := o.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if o == nil {
		return nil
	}
	return os.Lchown(path, o.UID, o.GID)
}
