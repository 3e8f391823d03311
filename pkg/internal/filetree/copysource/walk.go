package copysource

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Selection is the part of an instruction that chooses files. It travels to the guest, so
// fields are only ever appended.
type Selection struct {
	// Paths are as they were written.
	Paths    []string
	Excludes []string
	// Parents keeps the folders of each path, from its "/./" on if it has one.
	Parents bool
}

// File is an Entry as it was found. It has no Xattrs yet.
type File struct {
	Entry
	// Location is its path in the tree, which leads through no link.
	Location string
	Stat     unix.Stat_t
}

// MissingError says that a path without wildcards leads to nothing.
type MissingError struct {
	// Path is as it was written, and Location is where its links lead.
	Path, Location string
	// Err is the tree's own error.
	Err error
}

func (e *MissingError) Error() string {
	if e.Location == path.Join("/", e.Path) {
		return fmt.Sprintf("%.300q", e.Path)
	}
	return fmt.Sprintf("%.300q, which leads to %.300q,", e.Path, e.Location)
}

func (e *MissingError) Unwrap() error { return e.Err }

// Walk visits each selected file, in an order that depends only on the names.
// A folder comes before its content.
func Walk(ctx context.Context, tree inroot.Tree, selection Selection, visit func(*File) error) error {
	compiled, err := compileExcludes(selection.Excludes)
	if err != nil {
		return err
	}
	w := walker{tree: tree, excludes: compiled, visit: visit}
	for _, written := range selection.Paths {
		source := written
		w.only = nil
		if selection.Parents {
			source, err = w.keepParents(written)
			if err != nil {
				return err
			}
		}
		if err := w.sources(ctx, source); err != nil {
			return err
		}
	}
	return nil
}

type walker struct {
	tree     inroot.Tree
	excludes excludes
	visit    func(*File) error
	count    int

	// only, if set, chooses the paths to copy from a source folder.
	only *pattern
	// firstNames has the Path of each file of the current source that has several names.
	firstNames map[inode]string
	// parents are the folders above the walk that have not been visited, as nothing in them has.
	parents []*File
}

type inode struct{ device, number uint64 }

// keepParents splits a path of COPY --parents. It returns the folder to copy from, and sets w.only.
func (w *walker) keepParents(written string) (string, error) {
	pivot, below, hasPivot := strings.Cut(written, "/./")
	if !hasPivot {
		pivot, below = "/", written
	}
	below = path.Join("/", below)[1:]
	if below == "" {
		return pivot, nil
	}
	only, err := compile(below)
	if err != nil {
		return "", err
	}
	w.only = &only
	if hasWildcard(written) {
		return pivot, nil
	}
	start, err := inroot.Resolve(w.tree, pivot)
	if err != nil {
		return "", err
	}
	_, err = w.tree.Lstat(path.Join(start, below))
	if hostfs.IsMissing(err) {
		return "", &MissingError{Path: written, Location: path.Join("/", written), Err: err}
	}
	return pivot, err
}

// sources visits all that one path names.
func (w *walker) sources(ctx context.Context, written string) error {
	clean := path.Join("/", written)
	if !hasWildcard(clean) {
		return w.source(ctx, written, false)
	}
	matches, err := expand(w.tree, clean)
	if err != nil {
		return err
	}
	for _, match := range matches {
		if err := w.source(ctx, match, true); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) source(ctx context.Context, written string, isMatch bool) error {
	name := path.Base(path.Join("/", written))
	location, err := inroot.Resolve(w.tree, written)
	if err != nil {
		return err
	}
	file, err := w.describe(location, name)
	isFolder := err == nil && file.Type() == unix.S_IFDIR
	// Patterns apply to what a folder holds, and to the files that a wildcard has found.
	if isMatch && !isFolder && (w.only != nil || w.excludes.leavesOut(w.excludes.decide(name, noMatch))) {
		return nil
	}
	if hostfs.IsMissing(err) {
		return &MissingError{Path: written, Location: location, Err: err}
	}
	if err != nil {
		return err
	}
	file.Role = Source
	w.firstNames = map[inode]string{}
	if err := w.emit(ctx, file); err != nil || !isFolder {
		return err
	}
	return w.content(ctx, location, "", verdict{isChosen: w.only == nil, deciding: noMatch})
}

// verdict is what the patterns say of a path. The paths in a folder start with the folder's.
type verdict struct {
	// isChosen says that walker.only has matched, or that there is none.
	isChosen bool
	// deciding is an index of walker.excludes.
	deciding int
}

// content visits what the folder at location holds. rel is its path in the source.
func (w *walker) content(ctx context.Context, location, rel string, inherited verdict) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	names, err := w.tree.Names(location)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := w.member(ctx, path.Join(location, name), path.Join(rel, name), inherited); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) member(ctx context.Context, location, rel string, inherited verdict) error {
	own := verdict{
		isChosen: inherited.isChosen || w.only.expression.MatchString(rel),
		deciding: w.excludes.decide(rel, inherited.deciding),
	}
	isExcluded := w.excludes.leavesOut(own.deciding)
	if isExcluded && !w.excludes.mayExceptBelow(rel, own.deciding) {
		return nil
	}
	if !own.isChosen && !MayMatchBelow(w.only.text, rel) {
		return nil
	}
	file, err := w.describe(location, rel)
	if hostfs.IsMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	isCopied := own.isChosen && !isExcluded
	if isCopied {
		if err := w.emit(ctx, file); err != nil {
			return err
		}
	}
	if file.Type() != unix.S_IFDIR {
		return nil
	}
	waiting := len(w.parents)
	if !isCopied {
		file.Role = Parent
		w.parents = append(w.parents, file)
	}
	err = w.content(ctx, location, rel, own)
	w.parents = w.parents[:min(waiting, len(w.parents))]
	return err
}

// describe returns the file at location as a Member with the Path rel.
//
//nolint:unconvert // Some fields are narrower on macOS.
func (w *walker) describe(location, rel string) (*File, error) {
	if len(location) > inroot.MaxPath {
		return nil, errdefs.New(api.CodeLimitExceeded,
			"the path %.200q… is longer than %d bytes", location, inroot.MaxPath).
			WithHint("Leave its folder out with `COPY --exclude`.")
	}
	stat, err := w.tree.Lstat(location)
	if err != nil {
		return nil, err
	}
	file := &File{Location: location, Stat: stat, Entry: Entry{
		Role:    Member,
		Path:    rel,
		Mode:    uint32(stat.Mode),
		UID:     stat.Uid,
		GID:     stat.Gid,
		ModTime: time.Unix(stat.Mtim.Unix()),
	}}
	switch file.Type() {
	case unix.S_IFREG:
		file.Size = stat.Size
	case unix.S_IFLNK:
		file.Mode = unix.S_IFLNK | 0o777 // Only macOS has other modes for a link.
		file.Target, err = w.tree.Readlink(location)
	case unix.S_IFCHR, unix.S_IFBLK:
		file.Major = unix.Major(uint64(stat.Rdev))
		file.Minor = unix.Minor(uint64(stat.Rdev))
	}
	return file, err
}

// emit visits a file, after the folders above it that still wait.
func (w *walker) emit(ctx context.Context, file *File) error {
	if file.Type() == unix.S_IFSOCK {
		return nil
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	w.count += 1 + len(w.parents)
	if w.count > MaxEntries {
		return TooMany()
	}
	for _, parent := range w.parents {
		if err := w.visit(parent); err != nil {
			return err
		}
	}
	w.parents = nil
	if file.Type() != unix.S_IFDIR && file.Stat.Nlink > 1 {
		id := inode{device: uint64(file.Stat.Dev), number: file.Stat.Ino} //nolint:unconvert // as above
		file.SameAs = w.firstNames[id]
		if file.SameAs == "" {
			w.firstNames[id] = file.Path
		}
	}
	return w.visit(file)
}

// TooMany returns the refusal of more than MaxEntries.
func TooMany() error {
	return errdefs.New(api.CodeLimitExceeded, "there are more than %d files and folders to copy", MaxEntries).
		WithHint("Leave some out, or copy them with several instructions.")
}
