package pathfilter

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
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
	// From is a path at which to resume a walk. Of what comes before it, only the
	// folders that lead to it are visited.
	From string
	// Names stands in for SortedNames if it is set. It returns the names in dir that come after
	// a given one, or with more only the first of them, but at least one. base is the path of dir
	// from the top: empty, or with a final slash.
	Names func(dir *os.File, base, after string) (names []Name, more bool, err error)
	// Wants, if it is set, spares the walk entries that visit would neither use nor enter.
	// It is asked only about those whose type Names has given.
	Wants func(path string, isDir bool) bool
	// Unreadable, if it is set, is told of what Filter.SkipUnreadable passes over.
	Unreadable func(path string, err error)
}

// Name is what a folder itself says of an entry.
type Name struct {
	Name string
	// Type has only the bits of fs.ModeType.
	Type fs.FileMode
}

// UnknownType is the Type of a Name that only an lstat can tell more about.
const UnknownType = fs.ModeIrregular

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
	err = w.walk(root, "", rules)
	if errors.Is(err, fs.SkipAll) {
		return nil
	}
	return err
}

// Compare orders paths by name, each folder right before its content.
func Compare(a, b string) int {
	shared := min(len(a), len(b))
	for i := range shared {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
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
		return errdefs.New(api.CodeLimitExceeded,
			"folders are nested more than %d deep at %.100s", MaxDepth, base)
	}
	after := w.resumeAt(base)
	if after != "" && after != "." && after != ".." {
		if err := w.walkNames(dir, base, []Name{{Name: after, Type: UnknownType}}, rules); err != nil {
			return err
		}
	}
	for {
		names, more, err := w.namesAfter(dir, base, after)
		if err != nil {
			if base != "" && w.passesOver(base, err) {
				return nil
			}
			return err
		}
		if err := w.walkNames(dir, base, names, rules); err != nil || !more {
			return err
		}
		after = names[len(names)-1].Name
	}
}

func (w *walker) walkNames(dir *os.Root, base string, names []Name, rules scope) error {
	for _, name := range names {
		if w.isNeedless(base, name, rules) {
			continue
		}
		if err := w.walkEntry(dir, base, name.Name, rules); err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

// isNeedless reports whether a name and its type are enough to pass over an entry, with no lstat.
func (w *walker) isNeedless(base string, name Name, rules scope) bool {
	if name.Type == UnknownType {
		return false
	}
	if w.Wants != nil && !w.Wants(base+name.Name, name.Type.IsDir()) {
		return true
	}
	leftOut, err := rules.leavesOut(base, name.Name, name.Type.IsDir())
	return err == nil && leftOut // walkEntry meets the error again.
}

// walkEntry visits one entry of dir and, if that is a folder, its content.
func (w *walker) walkEntry(dir *os.Root, base, name string, rules scope) error {
	info, err := dir.Lstat(name)
	if err != nil {
		if w.passesOver(base+name, err) {
			return nil
		}
		// The errors of os.Root lack the path to the root.
		return &fs.PathError{Op: "lstat", Path: filepath.Join(w.top, base, name), Err: errors.Unwrap(err)}
	}
	entry := Entry{FileInfo: info, Path: base + name, parent: dir}
	leftOut, err := rules.leavesOut(base, name, info.IsDir())
	if err != nil || leftOut {
		return err
	}
	if err := w.visit(entry); err != nil {
		return err
	}
	if !info.IsDir() {
		return nil
	}
	return w.enter(entry, rules)
}

func (w *walker) enter(entry Entry, outer scope) error {
	dir, err := entry.parent.OpenRoot(entry.Name())
	if err != nil {
		if w.passesOver(entry.Path+"/", err) {
			return nil
		}
		path := filepath.Join(entry.parent.Name(), entry.Name())
		return errdefs.New(errdefs.From(err).Code,
			"cannot read the folder %s: %w", path, errors.Unwrap(err))
	}
	defer dir.Close()
	rules, err := w.innerScope(outer, entry)
	if err != nil {
		return err
	}
	return w.walk(dir, entry.Path+"/", rules)
}

// passesOver reports whether the walk goes on without a path that it cannot read.
func (w *walker) passesOver(path string, err error) bool {
	if errors.Is(err, fs.ErrNotExist) {
		return true
	}
	if w.Filter.SkipUnreadable && w.Unreadable != nil {
		w.Unreadable(path, err)
	}
	return w.Filter.SkipUnreadable
}

// namesAfter returns some of the names in dir, whose path is base.
func (w *walker) namesAfter(dir *os.Root, base, after string) (names []Name, more bool, err error) {
	file, err := open(dir, ".")
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	if w.Names != nil {
		return w.Names(file, base, after)
	}
	all, err := SortedNames(file)
	for _, name := range all {
		if name > after {
			names = append(names, Name{Name: name, Type: UnknownType})
		}
	}
	return names, false, err
}

// resumeAt returns the name that From has in the folder base, or "" if it has none.
func (w *walker) resumeAt(base string) string {
	rest, ok := strings.CutPrefix(w.From, base)
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// SortedNames returns the names in a folder, in the order of a walk.
func SortedNames(dir *os.File) ([]string, error) {
	names, err := dir.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}
