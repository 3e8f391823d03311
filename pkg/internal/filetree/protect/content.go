package protect

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// MaxCheckedSize is the most that a file can hold if its content is checked.
const MaxCheckedSize = gitrepo.MaxConfigSize

// format names the files that Git in a guest has to write, and that are harmless
// or not by their content.
type format int

const (
	unchecked format = iota
	gitConfig
	// gitFile is a .git that is a file with the path of the real folder.
	gitFile
	// pendingWork is what a rebase, a cherry-pick or an am that has stopped will go on with.
	pendingWork
)

// pendingCommands matches, for each file of pending work, what would have Git run a
// program or write outside the work tree. A strategy with a slash is a path. The options of
// `git apply` are --unsafe-paths and --build-fake-ancestor, however they are shortened.
var pendingCommands = sync.OnceValue(func() map[string]*regexp.Regexp {
	return map[string]*regexp.Regexp{
		"rebase-merge/git-rebase-todo": regexp.MustCompile(`(?m)^\s*(exec|x)\s`),
		"rebase-merge/strategy":        regexp.MustCompile(`/`),
		"sequencer/opts":               regexp.MustCompile(`/`),
		"rebase-apply/apply-opt":       regexp.MustCompile(`--(uns|bu)`),
	}
})

func pendingCommandsIn(path string) *regexp.Regexp {
	return pendingCommands()[nameOf(filepath.Dir(path))+"/"+nameOf(path)]
}

// formatOf says how the content of a file is checked.
func (v view) formatOf(path string) (format, error) {
	found := unchecked
	if pendingCommandsIn(path) != nil {
		found = pendingWork
	}
	switch nameOf(path) {
	case dotGit:
		found = gitFile
	case "config", "config.worktree":
		inGit, err := v.isGitFolder(filepath.Dir(path))
		if err != nil {
			return unchecked, err
		}
		if inGit {
			found = gitConfig
		}
	}
	if found != unchecked && v.lifted(path, rootOf(path, found)) {
		return unchecked, nil
	}
	return found, nil
}

// checkContent judges a file's change from one content to another. A file that
// does not exist counts as empty.
func (v view) checkContent(path string, format format, before, after []byte) error {
	reason := ""
	switch format {
	case unchecked:
	case gitConfig:
		reason = configObjection(before, after)
	case gitFile:
		if !v.leadsToPlainSubmodule(path, before) || !v.leadsToPlainSubmodule(path, after) {
			reason = reasonRedirection
		}
	case pendingWork:
		if pendingCommandsIn(path).Match(after) {
			reason = "a part of a rebase or the like that would run a program"
		}
	}
	if reason == "" {
		return nil
	}
	return v.refuse(path, rootOf(path, format), reason)
}

// rootOf returns where the protection of a checked file begins.
func rootOf(path string, format format) string {
	if format == gitConfig {
		return filepath.Dir(path)
	}
	return path
}

// configObjection returns why a change to a file of Git's settings is refused, or "".
func configObjection(before, after []byte) string {
	oldConfig, oldErr := gitrepo.ParseConfig(before)
	newConfig, newErr := gitrepo.ParseConfig(after)
	if oldErr != nil || newErr != nil {
		return "a file of Git's settings that Git could not read"
	}
	if key := changedKey(oldConfig, newConfig); key != "" {
		return fmt.Sprintf(
			"a file of Git's settings, and %.100q is not one that is known to run no program", key)
	}
	return ""
}

// submodulePath matches what Git writes for a submodule: first an absolute path, and
// then one that only climbs before it enters a Git folder. The guest cannot bend such
// a path with a link, since it can make none in there.
var submodulePath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^((?:(?:\.\./)+|/|/.+?/)\.git)/modules/[^\x00-\x1f]+$`)
})

// leadsToPlainSubmodule reports whether a .git file is empty, or leads to a submodule's
// Git folder that has no hook and no setting that runs a program.
func (v view) leadsToPlainSubmodule(path string, content []byte) bool {
	if len(content) == 0 {
		return true
	}
	target, ok := gitrepo.ParseGitFile(content)
	match := submodulePath().FindStringSubmatch(target)
	if !ok || match == nil || filepath.Clean(target) != target {
		return false
	}
	dir := filepath.Dir(path)
	if !filepath.IsAbs(target) && !within(filepath.Join(dir, match[1]), v.top) {
		return false
	}
	return v.checkRunsNothing(gitrepo.Resolve(dir, target)) == nil
}

// checkArrivingContent judges a file that is about to take the place of the file
// replaced, which is "" for none.
//
// It first gives the file a new inode. Otherwise the guest could change it after the
// check, through a descriptor or a hard link that it got under another name.
func (v view) checkArrivingContent(path, replaced string, entry Entry) error {
	if !entry.Type.IsRegular() {
		return nil
	}
	format, err := v.formatOf(path)
	if err != nil || format == unchecked {
		return err
	}
	before, err := readChecked(replaced)
	if err != nil {
		return err
	}
	after, err := readChecked(entry.content)
	if err != nil {
		return err
	}
	if format == gitConfig {
		after = withoutNewWorkTree(path, before, after)
	}
	if err := v.checkContent(path, format, before, after); err != nil {
		return err
	}
	if entry.content == "" {
		return nil
	}
	return rewrite(entry.content, after)
}

// withoutNewWorkTree drops the core.worktree that Git gives each new submodule. It
// is a redirection, and Git finds the work tree without it.
func withoutNewWorkTree(path string, before, after []byte) []byte {
	const key = "core.worktree"
	oldConfig, _ := gitrepo.ParseConfig(before) // checkContent refuses what cannot be read
	newConfig, _ := gitrepo.ParseConfig(after)
	isNew := oldConfig.Get(key) == "" && newConfig.Get(key) != ""
	if !isNew || !strings.Contains(path, "/.git/modules/") {
		return after
	}
	newConfig = slices.DeleteFunc(newConfig, func(setting gitrepo.Setting) bool {
		return setting.Key == key
	})
	return newConfig.Encode()
}

// readChecked returns nothing for a file that is not there.
func readChecked(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	content, err := gitrepo.ReadFile(path, MaxCheckedSize)
	if hostfs.IsMissing(err) {
		return nil, nil
	}
	return content, err
}

// rewrite puts a new file with this content in the place of one, with its mode and time.
func rewrite(path string, content []byte) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	return hostfs.Replace(path, info.Mode().Perm(), func(file *os.File) error {
		if _, err := file.Write(content); err != nil {
			return err
		}
		return os.Chtimes(file.Name(), info.ModTime(), info.ModTime())
	})
}
