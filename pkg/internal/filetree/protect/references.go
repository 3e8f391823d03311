package protect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/guestmark"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// references are the files that are protected under names that do not show it. The
// host has pointed to them: by core.hooksPath, an include, or a link.
type references struct {
	targets []reference
	// linked holds the protected files that have more than one name.
	linked []fs.FileInfo
	// foundAt is when they were looked for.
	foundAt time.Time
}

type reference struct {
	// folded is path after pathfold.Fold.
	path, folded, reason string
}

const (
	// referencesLifetime is how long a change on the host can go unnoticed. A guest
	// cannot change the references.
	referencesLifetime = time.Second
	maxCachedFolders   = 10_000
	// maxSettingsFiles bounds the search for links in one folder of settings or hooks.
	maxSettingsFiles = 1000
)

// homeSettings are what a login, or a tool in any project, runs or obeys.
var homeSettings = []string{
	".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile",
	".gitconfig", ".ssh", ".claude.json", ".local/bin", "Library/LaunchAgents",
	"Library/Application Support/Claude", "Library/Application Support/Code/User",
	".config/git", ".config/fish", ".config/autostart", ".config/systemd", ".config/direnv",
	".config/Claude", ".config/Code/User",
}

var homeReferences = sync.OnceValue(func() (found references) {
	if home, err := os.UserHomeDir(); err == nil {
		for _, name := range homeSettings {
			found.add(filepath.Join(home, name), "a start-up file in your home folder")
		}
	}
	return found
})

// referencesAround returns the references of each folder that holds path.
func (g *Guard) referencesAround(path string) ([]references, error) {
	all := []references{homeReferences(), g.nestedReferences()}
	for _, dir := range withParents(filepath.Dir(path)) {
		found, err := g.referencesOf(dir)
		if err != nil {
			return nil, err
		}
		if len(found.targets) > 0 || len(found.linked) > 0 {
			all = append(all, found)
		}
	}
	return all, nil
}

// referencesOf is findReferences with a cache.
func (g *Guard) referencesOf(dir string) (references, error) {
	if cached := g.references[dir]; time.Since(cached.foundAt) <= referencesLifetime {
		return cached, nil
	}
	mayBeProject := dir == g.top || (within(g.top, dir) && !holdsHome(dir))
	found, err := findReferences(dir, mayBeProject)
	// A guest could make a folder unreadable to hide its references, but not one above the top.
	isClosedByHost := errors.Is(err, fs.ErrPermission) && !within(dir, g.top)
	if err != nil && !isClosedByHost {
		return references{}, err
	}
	if len(g.references) >= maxCachedFolders {
		clear(g.references)
	}
	g.references[dir] = found
	return found, nil
}

// checkReferences refuses a path that the host has pointed to, and a link that
// would lead such a path elsewhere.
func (g *Guard) checkReferences(path string, kind fs.FileMode) error {
	all, err := g.referencesAround(path)
	if err != nil {
		return err
	}
	folded := pathfold.Fold(path)
	for _, found := range all {
		for _, target := range found.targets {
			redirects := kind == fs.ModeSymlink && within(target.folded, folded)
			if !redirects && !within(folded, target.folded) {
				continue
			}
			if err := g.refuse(path, target.path, target.reason); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkOtherNames refuses a file that the host has hard-linked to a protected one.
func (g *Guard) checkOtherNames(path string) error {
	info, err := os.Lstat(path)
	if err != nil || !hasOtherNames(info) {
		return nil //nolint:nilerr // The change itself meets that error.
	}
	all, err := g.referencesAround(path)
	if err != nil {
		return err
	}
	isSame := func(other fs.FileInfo) bool { return os.SameFile(info, other) }
	for _, found := range all {
		if slices.ContainsFunc(found.linked, isSame) {
			return g.refuse(path, path, "another name of a protected file")
		}
	}
	return nil
}

func hasOtherNames(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// holdsHome reports whether dir is above any project. The links in the settings there
// lead to what a person develops, such as an editor's extension.
func holdsHome(dir string) bool {
	home, err := os.UserHomeDir()
	return err != nil || within(home, dir) || dir == os.TempDir()
}

// findNestedReferences finds what the settings further down in the project link to. It
// is done once, and stays near the top, since the tree can be huge.
func (g *Guard) findNestedReferences() (found references) {
	const (
		maxDepth   = 4
		maxEntries = 50_000
	)
	project := g.top
	if repository, err := gitrepo.Find(g.top); err == nil {
		project = repository.WorkTree
	}
	if holdsHome(project) {
		return found
	}
	seen := 0
	_ = filepath.WalkDir(project, func(path string, entry fs.DirEntry, err error) error {
		seen++
		if seen > maxEntries {
			return fs.SkipAll
		}
		if err != nil || path == project {
			return nil //nolint:nilerr // What cannot be read here has no link that tools follow.
		}
		isHostsSettings := isSettings(path) && !guestmark.Made(path)
		if isHostsSettings {
			_ = found.addLinksIn(path, reasonSettings)
		}
		if !entry.IsDir() {
			return nil
		}
		depth := strings.Count(path[len(project):], "/")
		if isHostsSettings || entry.Name() == dotGit || inDependency(entry.Name()) || depth > maxDepth {
			return fs.SkipDir
		}
		return nil
	})
	return found
}

// findReferences looks at the top of a repository, and at any folder that may be the top
// of a project.
func findReferences(dir string, mayBeProject bool) (references, error) {
	found := references{foundAt: time.Now()}
	repository, err := gitrepo.Open(dir)
	switch {
	case err == nil:
		if err := found.addRepository(repository); err != nil {
			return found, err
		}
	case !hostfs.IsMissing(err):
		return found, err
	case !mayBeProject:
		return found, nil
	}

	entries, err := os.ReadDir(dir)
	if err != nil && !hostfs.IsMissing(err) {
		return found, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !isSettings(path) {
			continue
		}
		if err := found.addLinksIn(path, reasonSettings); err != nil {
			return found, err
		}
	}
	return found, nil
}

func (r *references) addRepository(repository gitrepo.Repository) error {
	config, err := repository.LoadConfig()
	if err != nil {
		return err
	}
	const reasonConfig = "a file of Git's settings"
	for _, included := range config.Included {
		r.add(included, reasonConfig)
	}
	for _, path := range append(config.Included, filepath.Join(repository.CommonDir, "config")) {
		if err := r.addLinksIn(path, reasonConfig); err != nil {
			return err
		}
	}

	hookFolders := []string{filepath.Join(repository.CommonDir, "hooks")}
	for _, setting := range config.Config {
		switch {
		case setting.Key == "core.hookspath" && setting.Value != "":
			folder := gitrepo.Resolve(repository.WorkTree, setting.Value)
			r.add(folder, reasonHook)
			hookFolders = append(hookFolders, folder)
		case !isHarmless(setting):
			r.addScripts(repository.WorkTree, setting)
		}
	}
	for _, folder := range hookFolders {
		if err := r.addLinksIn(folder, reasonHook); err != nil {
			return err
		}
	}
	return nil
}

// addScripts adds the programs of the work tree that a setting's command names.
func (r *references) addScripts(workTree string, setting gitrepo.Setting) {
	for word := range strings.FieldsSeq(setting.Value) {
		word = strings.Trim(word, `!"';`)
		// An alias runs only on request, and often names ordinary files.
		if strings.HasPrefix(setting.Key, "alias.") && !strings.Contains(word, "/") {
			continue
		}
		path := gitrepo.Resolve(workTree, word)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			r.add(path, "a file that one of Git's settings uses")
		}
	}
}

// addLinksIn adds what the links at or under a protected path lead to.
func (r *references) addLinksIn(top, reason string) error {
	if info, err := os.Lstat(top); err == nil && info.Mode().Type() == fs.ModeSymlink {
		top = r.add(top, reason)
	}
	seen := 0
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		seen++
		if seen > maxSettingsFiles {
			return fs.SkipAll
		}
		if entry.IsDir() && (entry.Name() == "worktrees" || inDependency(entry.Name())) {
			return fs.SkipDir
		}
		if entry.Type() == fs.ModeSymlink {
			r.addLinkTarget(path, reason)
		} else if info, err := entry.Info(); err == nil && hasOtherNames(info) {
			r.linked = append(r.linked, info)
		}
		return nil
	})
	if hostfs.IsMissing(err) {
		return nil
	}
	return err
}

// addLinkTarget adds the target of a link, unless that is a folder around the
// link. Tools keep such links to the project itself, which has to stay writable.
func (r *references) addLinkTarget(link, reason string) {
	if target, err := filepath.EvalSymlinks(link); err != nil || !within(link, target) {
		r.add(link, reason)
	}
}

// add adds path and each link on the way to it, and returns where it leads. Unlike
// filepath.EvalSymlinks it also follows a path whose end does not exist yet.
func (r *references) add(path, reason string) string {
	const maxLinks = 40
	note := func(path string) {
		r.targets = append(r.targets, reference{path: path, folded: pathfold.Fold(path), reason: reason})
	}
	reached := "/"
	ahead := strings.Split(path, "/")
	links := 0
	for len(ahead) > 0 && links < maxLinks {
		next := filepath.Join(reached, ahead[0])
		ahead = ahead[1:]
		target, err := os.Readlink(next)
		if err != nil {
			reached = next
			continue
		}
		note(next)
		links++
		if filepath.IsAbs(target) {
			reached = "/"
		}
		ahead = append(strings.Split(target, "/"), ahead...)
	}
	note(reached)
	return reached
}
