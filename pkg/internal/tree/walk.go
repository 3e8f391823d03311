package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/gitrepo"
)

// MaxDepth is the deepest nesting of folders that is walked or unpacked.
const MaxDepth = 256

// Filter says what a walk leaves out. Nothing is left out inside a Git folder, which would
// corrupt its repository, unless a glob names that folder.
//
// It travels to the guest, so fields are only ever appended.
type Filter struct {
	Exclude []string
	// Gitignore also leaves out what Git ignores: see package gitignore.
	Gitignore bool
	// SkipUnreadable passes over the content of folders that cannot be opened.
	SkipUnreadable bool
}

// Walker is a Filter, with what a walk needs to know of the machine that it runs on.
type Walker struct {
	Filter Filter
	// GitEnv leads to the user's own Git settings and ignore file.
	GitEnv gitrepo.Environment
}

// Entry is one file, folder or link. It is valid while it is being visited.
type Entry struct {
	fs.FileInfo
	// Path is slash-separated and relative to the top.
	Path   string
	parent *os.Root
}

// Open opens the entry for reading. It never waits, even if a pipe has taken
// the entry's place.
func (e Entry) Open() (*os.File, error) { return open(e.parent, e.Name()) }

// Readlink returns the target of a link.
func (e Entry) Readlink() (string, error) { return e.parent.Readlink(e.Name()) }

func open(dir *os.Root, name string) (*os.File, error) {
	return dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Walk is Walker.Walk for the user of this process.
func Walk(top string, filter Filter, visit func(Entry) error) error {
	return Walker{Filter: filter}.Walk(top, visit)
}

// Walk visits everything under top in the order of Compare, and follows no link
// below it. When visit returns fs.SkipDir a folder is not entered, and
// fs.SkipAll ends the walk.
func (options Walker) Walk(top string, visit func(Entry) error) error {
	exclude, err := Compile(options.Filter.Exclude...)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	w := walker{Walker: options, top: top, exclude: exclude, visit: visit}
	rules, err := w.topScope()
	if err != nil {
		return err
	}
	if err := w.walk(root, "", rules); !errors.Is(err, fs.SkipAll) {
		return err
	}
	return nil
}

// Compare orders paths by name, each folder right before its content.
func Compare(a, b string) int {
	return strings.Compare(strings.ReplaceAll(a, "/", "\x00"), strings.ReplaceAll(b, "/", "\x00"))
}

// walker is a walk under way.
type walker struct {
	Walker
	top     string
	exclude Rules
	visit   func(Entry) error
}

// walk visits the content of dir, whose path is base: empty, or with a final slash.
func (w *walker) walk(dir *os.Root, base string, rules scope) error {
	if strings.Count(base, "/") >= MaxDepth {
		return errdefs.New(errdefs.LimitExceeded, "folders are nested more than %d deep at %.100s", MaxDepth, base)
	}
	entries, err := readDir(dir)
	if err != nil {
		return err
	}
	for _, info := range entries {
		entry := Entry{FileInfo: info, Path: base + info.Name(), parent: dir}
		leftOut, err := rules.leavesOut(entry)
		if err != nil {
			return err
		}
		if leftOut {
			continue
		}
		err = w.visit(entry)
		if err == nil && info.IsDir() {
			err = w.enter(entry, rules)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func (w *walker) enter(entry Entry, outer scope) error {
	dir, err := entry.parent.OpenRoot(entry.Name())
	if errors.Is(err, fs.ErrNotExist) || err != nil && w.Filter.SkipUnreadable {
		return nil
	}
	if err != nil {
		path := filepath.Join(entry.parent.Name(), entry.Name())
		return errdefs.New(errdefs.From(err).Code, "cannot read the folder %s: %w", path, errors.Unwrap(err))
	}
	defer dir.Close()
	rules, err := w.innerScope(outer, entry)
	if err != nil {
		return err
	}
	return w.walk(dir, entry.Path+"/", rules)
}

func readDir(dir *os.Root) ([]fs.FileInfo, error) {
	file, err := open(dir, ".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.Readdir(-1)
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
