// Package gitignore says which files Git ignores, without running git. What is left is
// what `git ls-files --cached --others --exclude-standard` lists, in each repository.
package gitignore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// MaxFileSize is the size of the largest ignore file that is read.
const MaxFileSize = 64 << 20

// Folder knows what is ignored in one folder. It is not safe for concurrent use.
type Folder struct {
	tree *workTree
	// prefix leads from the top of the work tree to the folder. It is empty, or has a
	// final slash.
	prefix string
	rules  *ruleFile
	// ignored says that a rule matches the folder or one above it. No rule can bring
	// back a file in there.
	ignored bool
}

// Open returns the folder dir, as a git with this environment sees it. One that lies in
// no repository counts as the top of a new one.
func Open(dir string, env gitrepo.Environment) (Folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Folder{}, err
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return Folder{}, err
	}
	top := dir
	for !gitrepo.IsWorkTree(top) {
		if top == filepath.Dir(top) {
			return openTop(dir, env)
		}
		top = filepath.Dir(top)
	}

	folder, err := openTop(top, env)
	if err != nil {
		return Folder{}, err
	}
	for name := range strings.SplitSeq(dir[len(top):], "/") {
		if name == "" {
			continue
		}
		folder, err = folder.Enter(name)
		if err != nil {
			return Folder{}, err
		}
	}
	return folder, nil
}

func openTop(dir string, env gitrepo.Environment, outside ...Outside) (Folder, error) {
	tree, err := openWorkTree(dir, env)
	if err != nil {
		return Folder{}, explain(err)
	}
	folder := Folder{tree: tree}
	for _, file := range outside {
		folder.addRules(ruleFile{way: tree.normalize(file.Way), content: file.Content})
	}
	for _, path := range tree.excludeFiles {
		if err := folder.readRules(path, false); err != nil {
			return Folder{}, err
		}
	}
	if err := folder.addOwnRules(); err != nil {
		return Folder{}, err
	}
	return folder, nil
}

// Enter returns a subfolder. A submodule or another repository there has only its own rules.
func (f Folder) Enter(name string) (Folder, error) { return f.enter(name, true, true) }

// EnterListed is Enter for a caller that has the subfolder's names. It spares the disk in most.
func (f Folder) EnterListed(name string, names []string) (Folder, error) {
	return f.enter(name, slices.Contains(names, ".git"), slices.Contains(names, ".gitignore"))
}

func (f Folder) enter(name string, mayHaveGit, mayHaveRules bool) (Folder, error) {
	path := f.prefix + name
	if dir := filepath.Join(f.tree.top, path); mayHaveGit && gitrepo.IsWorkTree(dir) {
		// Git stays with the outer repository where that tracks files.
		shared, err := f.tree.tracksBelow(path)
		if err != nil {
			return Folder{}, explain(err)
		}
		if !shared {
			return openTop(dir, f.tree.env)
		}
	}
	inner := Folder{
		tree:    f.tree,
		prefix:  path + "/",
		rules:   f.rules,
		ignored: f.matches(name, true),
	}
	if inner.ignored || !mayHaveRules {
		return inner, nil
	}
	if err := inner.addOwnRules(); err != nil {
		return Folder{}, err
	}
	return inner, nil
}

// Ignores reports whether Git ignores an entry of the folder. It never ignores .git, a
// tracked file, or a folder that holds one.
func (f Folder) Ignores(name string, isDir bool) (bool, error) {
	if name == ".git" || !f.matches(name, isDir) {
		return false, nil
	}
	tracked, err := f.tree.tracks(f.prefix + name)
	if err != nil {
		return false, explain(err)
	}
	if tracked || !isDir {
		return !tracked, nil
	}
	holdsTracked, err := f.tree.tracksBelow(f.prefix + name)
	if err != nil {
		return false, explain(err)
	}
	return !holdsTracked, nil
}

// Ignored reports whether a rule matches the folder itself, so that Git keeps only the
// tracked files in it.
func (f Folder) Ignored() bool { return f.ignored }

func (f Folder) matches(name string, isDir bool) bool {
	return f.ignored || f.rules.ignores(f.tree.normalize(f.prefix+name), isDir, f.tree.ignoreCase)
}

// addOwnRules adds the folder's .gitignore. Git does not follow one that is a link.
func (f *Folder) addOwnRules() error {
	path := filepath.Join(f.tree.top, f.prefix, ".gitignore")
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // Whoever reads the folder meets any other fault.
	}
	return f.readRules(path, true)
}

// readRules adds an ignore file, if it exists.
func (f *Folder) readRules(path string, inTree bool) error {
	content, err := gitrepo.ReadFile(path, MaxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return explain(err)
	}
	f.addRules(ruleFile{base: f.tree.normalize(f.prefix), content: content, inTree: inTree})
	return nil
}

// addRules adds an ignore file, which wins over those before it.
func (f *Folder) addRules(file ruleFile) {
	file.rules = parseRules(string(file.content), f.tree.ignoreCase)
	file.outer = f.rules
	f.rules = &file
}

// explain words the error for a Git file that cannot be read. Such a file has to stop the
// caller, since a guess would lose tracked files or let ignored ones out.
func explain(err error) error {
	code := api.CodeInvalidArgument
	if errors.Is(err, gitrepo.ErrTooLarge) {
		code = api.CodeLimitExceeded
	}
	return errdefs.New(code, "cannot tell what Git ignores: %w", err).
		WithHint("Mend that file. A copy or a search can use --exclude (exclude) in place of --gitignore (gitignore).")
}
