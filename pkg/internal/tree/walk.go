package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MaxDepth is the deepest nesting of folders that is walked or unpacked.
const MaxDepth = 256

const maxGitignoreSize = 1 << 20

// Filter says what a walk leaves out. It travels to the guest, so fields are
// only ever appended.
type Filter struct {
	Exclude []string
	// Gitignore also leaves out what the .gitignore files name, those between
	// the folder and the top of its repository included.
	Gitignore bool
	// SkipUnreadable passes over the content of folders that cannot be opened.
	SkipUnreadable bool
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

// Walk visits everything under top in the order of Compare, and follows no link
// below it. When visit returns fs.SkipDir a folder is not entered, and
// fs.SkipAll ends the walk.
func Walk(top string, filter Filter, visit func(Entry) error) error {
	exclude, err := Compile(filter.Exclude...)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	w := walker{exclude: exclude, filter: filter, visit: visit}
	var ignored Rules
	if filter.Gitignore {
		ignored, w.prefix = inheritedRules(top)
	}
	if err := w.walk(root, "", ignored); !errors.Is(err, fs.SkipAll) {
		return err
	}
	return nil
}

// Compare orders paths by name, each folder right before its content.
func Compare(a, b string) int {
	return strings.Compare(strings.ReplaceAll(a, "/", "\x00"), strings.ReplaceAll(b, "/", "\x00"))
}

type walker struct {
	exclude Rules
	filter  Filter
	// prefix leads from the top of the repository to the top of the walk.
	prefix string
	visit  func(Entry) error
}

// walk visits the content of dir, whose path is base: empty, or with a final slash.
func (w *walker) walk(dir *os.Root, base string, ignored Rules) error {
	if strings.Count(base, "/") >= MaxDepth {
		return errdefs.New(errdefs.LimitExceeded, "folders are nested more than %d deep at %.100s", MaxDepth, base)
	}
	entries, err := readDir(dir)
	if err != nil {
		return err
	}
	if w.filter.Gitignore {
		ignored = slices.Concat(ignored, readGitignore(dir, ".gitignore", w.prefix+base))
	}
	for _, info := range entries {
		entry := Entry{FileInfo: info, Path: base + info.Name(), parent: dir}
		if w.exclude.Match(entry.Path, info.IsDir()) || ignored.Match(w.prefix+entry.Path, info.IsDir()) {
			continue
		}
		err := w.visit(entry)
		if err == nil && info.IsDir() {
			err = w.enter(entry, ignored)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func (w *walker) enter(entry Entry, ignored Rules) error {
	dir, err := entry.parent.OpenRoot(entry.Name())
	if errors.Is(err, fs.ErrNotExist) || err != nil && w.filter.SkipUnreadable {
		return nil
	}
	if err != nil {
		return errdefs.New(errdefs.From(err).Code, "cannot read the folder %s: %w", filepath.Join(entry.parent.Name(), entry.Name()), errors.Unwrap(err))
	}
	defer dir.Close()
	return w.walk(dir, entry.Path+"/", ignored)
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

// readGitignore returns no rules for a file that is missing or unreadable, as git does.
func readGitignore(dir *os.Root, name, base string) Rules {
	if info, err := dir.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := open(dir, name)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxGitignoreSize))
	return parseGitignore(string(content), base)
}

// inheritedRules returns what the repository around dir ignores before dir has
// its own say, and the way from the repository's top to dir.
func inheritedRules(dir string) (rules Rules, prefix string) {
	top, err := filepath.Abs(dir)
	if err != nil {
		return nil, ""
	}
	var way []string
	for {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			break
		}
		if top == filepath.Dir(top) {
			return nil, ""
		}
		top, way = filepath.Dir(top), append(way, filepath.Base(top))
	}
	repository, err := os.OpenRoot(top)
	if err != nil {
		return nil, ""
	}
	defer repository.Close()
	rules = readGitignore(repository, ".git/info/exclude", "")
	for _, name := range slices.Backward(way) {
		rules = append(rules, readGitignore(repository, path.Join(prefix, ".gitignore"), prefix)...)
		prefix += name + "/"
	}
	return rules, prefix
}
