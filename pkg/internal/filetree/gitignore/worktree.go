package gitignore

import (
	"errors"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/unicode/norm"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/wildmatch"
)

// workTree is what all the folders of one repository share.
type workTree struct {
	top string
	env gitrepo.Environment
	// excludeFiles are the ignore files from outside the tree, the weakest first.
	excludeFiles           []string
	ignoreCase, precompose bool
	// tracked returns the paths of the index, normalized and sorted. A walk in which no
	// rule matches does not need them.
	tracked func() ([]string, error)
}

func openWorkTree(top string, env gitrepo.Environment) (*workTree, error) {
	repository, err := gitrepo.Open(top)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	exists := err == nil
	config, err := repository.EffectiveConfig(env)
	if err != nil {
		return nil, err
	}

	tree := &workTree{
		top:        top,
		env:        env,
		ignoreCase: config.Bool("core.ignorecase"),
		precompose: config.Bool("core.precomposeunicode"),
	}
	if path, isSet := config.Lookup("core.excludesfile"); !isSet {
		tree.excludeFiles = []string{env.ConfigPath("ignore")}
	} else if path != "" {
		tree.excludeFiles = []string{env.Resolve(top, path)}
	}
	if !exists {
		tree.tracked = func() ([]string, error) { return nil, nil }
		return tree, nil
	}
	tree.excludeFiles = append(tree.excludeFiles, filepath.Join(repository.CommonDir, "info", "exclude"))
	tree.tracked = sync.OnceValues(func() ([]string, error) { return tree.readTracked(repository) })
	return tree, nil
}

func (t *workTree) readTracked(repository gitrepo.Repository) ([]string, error) {
	index, err := repository.ReadIndex()
	if err != nil {
		return nil, err
	}
	var paths []string
	for path := range index.Paths() {
		paths = append(paths, t.normalize(path))
	}
	slices.Sort(paths)
	return paths, nil
}

// normalize spells a path as Git compares it.
func (t *workTree) normalize(path string) string {
	if runtime.GOOS == "darwin" && t.precompose {
		path = norm.NFC.String(path)
	}
	if t.ignoreCase {
		path = wildmatch.Lower(path)
	}
	return path
}

func (t *workTree) tracks(path string) (bool, error) {
	paths, err := t.tracked()
	if err != nil {
		return false, err
	}
	_, found := slices.BinarySearch(paths, t.normalize(path))
	return found, nil
}

// tracksBelow reports whether a folder holds a tracked file.
func (t *workTree) tracksBelow(folder string) (bool, error) {
	paths, err := t.tracked()
	if err != nil {
		return false, err
	}
	prefix := t.normalize(folder) + "/"
	next, _ := slices.BinarySearch(paths, prefix)
	return next < len(paths) && strings.HasPrefix(paths[next], prefix), nil
}
