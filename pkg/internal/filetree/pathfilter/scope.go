package pathfilter

import (
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// scope is the rules that apply to the entries of one folder.
type scope struct {
	exclude Rules
	// ignore is nil where Git's ignore rules do not apply.
	ignore      *gitignore.Folder
	inGitFolder bool
}

func (s scope) leavesOut(base, name string, isDir bool) (bool, error) {
	if s.exclude.Match(base+name, isDir) {
		return true, nil
	}
	if s.ignore == nil {
		return false, nil
	}
	return s.ignore.Ignores(name, isDir)
}

// IgnoredByGit reports whether a walk takes only tracked files from top, because Git
// ignores that folder itself.
func (options Walker) IgnoredByGit(top string) bool {
	w := walker{Walker: options, top: top}
	rules, err := w.topScope()
	return err == nil && rules.ignore != nil && rules.ignore.Ignored()
}

func (w *walker) hasRules() bool { return len(w.exclude) > 0 || w.Filter.Gitignore }

func (w *walker) topScope() (scope, error) {
	if !w.hasRules() {
		return scope{}, nil
	}
	top, err := filepath.Abs(w.top)
	if err != nil {
		return scope{}, err
	}
	top, err = filepath.EvalSymlinks(top)
	if err != nil {
		return scope{}, err
	}
	if isGitFolder(top) {
		return scope{exclude: w.exclude.naming("."), inGitFolder: true}, nil
	}
	// A walk that starts deep inside a Git folder has named it explicitly, so all the globs apply.
	for dir := top; dir != filepath.Dir(dir) && !gitrepo.IsWorkTree(dir); dir = filepath.Dir(dir) {
		if isGitFolder(dir) {
			return scope{exclude: w.exclude, inGitFolder: true}, nil
		}
	}
	return w.workTreeScope(top)
}

func (w *walker) workTreeScope(dir string) (scope, error) {
	if !w.Filter.Gitignore {
		return scope{exclude: w.exclude}, nil
	}
	ignore, err := gitignore.Open(dir, w.GitEnv)
	if err != nil {
		return scope{}, err
	}
	return scope{exclude: w.exclude, ignore: &ignore}, nil
}

// innerScope returns the rules for the content of a folder.
func (w *walker) innerScope(outer scope, folder Entry) (scope, error) {
	dir := filepath.Join(w.top, folder.Path)
	switch {
	case !w.hasRules():
		return outer, nil
	case outer.inGitFolder && gitrepo.IsWorkTree(dir):
		// People keep the linked worktrees of a bare repository inside it.
		return w.workTreeScope(dir)
	case outer.inGitFolder:
		return outer, nil
	case isGitFolder(dir):
		return scope{exclude: w.exclude.naming(folder.Path), inGitFolder: true}, nil
	case outer.ignore == nil:
		return outer, nil
	}
	ignore, err := outer.ignore.Enter(folder.Name())
	if err != nil {
		return scope{}, err
	}
	return scope{exclude: w.exclude, ignore: &ignore}, nil
}

func isGitFolder(dir string) bool { return filepath.Base(dir) == ".git" || gitrepo.IsGitDir(dir) }
