package protect

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	dotGit            = ".git"
	reasonHook        = "a Git hook"
	reasonRedirection = "a redirection of Git to another folder"
)

// markers are the entries by which Git knows a repository that is not called .git,
// such as a bare one or a submodule's.
var markers = []string{"HEAD", "commondir", "objects", "refs"}

func isMarker(path string) bool {
	name := nameOf(path)
	return slices.ContainsFunc(markers, func(marker string) bool {
		return strings.ToLower(marker) == name
	})
}

// isGitFolder reports whether Git could take dir for a repository.
func (v view) isGitFolder(dir string) (bool, error) { return v.isGitFolderWith(dir, "") }

// isGitFolderWith is isGitFolder as if dir also had the entry at the path added.
func (v view) isGitFolderWith(dir, added string) (bool, error) {
	if nameOf(dir) == dotGit || dir == v.newGitFolder {
		return true, nil
	}
	has := map[string]bool{}
	for _, marker := range markers {
		found, err := v.exists(filepath.Join(dir, marker))
		if err != nil {
			return false, err
		}
		has[marker] = found || (added != "" && nameOf(added) == strings.ToLower(marker))
		// HEAD is the first marker, so most folders cost one system call.
		if !has["HEAD"] {
			return false, nil
		}
	}
	return has["commondir"] || (has["objects"] && has["refs"]), nil
}

// enclosingGitFolder returns the innermost Git folder that holds path, or "".
func (v view) enclosingGitFolder(path string) (string, error) {
	for _, dir := range withParents(filepath.Dir(path)) {
		if found, err := v.isGitFolder(dir); found || err != nil {
			return dir, err
		}
	}
	return "", nil
}

// checkGitEntry refuses a hook, and what would lead Git to other files than its own.
func (v view) checkGitEntry(path string, entry Entry) error {
	for _, hooks := range withParents(filepath.Dir(path)) {
		// Every new repository gets samples, which Git never runs.
		isSample := hooks == filepath.Dir(path) && strings.HasSuffix(path, ".sample")
		if nameOf(hooks) == "hooks" && !isSample {
			if err := v.refuseIfIn(filepath.Dir(hooks), path, reasonHook); err != nil {
				return err
			}
		}
	}
	if name := nameOf(path); name == "commondir" || name == "gitdir" {
		if err := v.refuseIfIn(filepath.Dir(path), path, reasonRedirection); err != nil {
			return err
		}
	}
	if entry.Type == fs.ModeSymlink {
		return v.checkGitLink(path, entry.Target)
	}
	return nil
}

// refuseIfIn refuses path if dir is a Git folder.
func (v view) refuseIfIn(dir, path, reason string) error {
	found, err := v.isGitFolder(dir)
	if err != nil || !found {
		return err
	}
	return v.refuse(path, dir, reason)
}

// checkGitLink refuses a link in a Git folder, since Git writes through links.
func (v view) checkGitLink(path, target string) error {
	if nameOf(path) == dotGit {
		return v.refuse(path, path, reasonRedirection)
	}
	// With this link, `git init` finds out whether the file system has links.
	name := filepath.Base(path)
	if target == "testing" && len(name) == len("tXXXXXX") && name[0] == 't' {
		return nil
	}
	gitFolder, err := v.enclosingGitFolder(path)
	if err != nil || gitFolder == "" {
		return err
	}
	return v.refuse(path, gitFolder, "a link in a Git folder")
}

// checkNewMarker refuses the entry that would turn a folder into a repository, if
// the folder holds anything that a guest may not put in one.
func (v view) checkNewMarker(path string) error {
	if !isMarker(path) {
		return nil
	}
	dir := filepath.Dir(path)
	onDisk := v.onDisk()
	was, err := onDisk.isGitFolder(dir)
	if err != nil || was {
		return err
	}
	becomes, err := v.isGitFolderWith(dir, path)
	if err != nil || !becomes {
		return err
	}

	onDisk.newGitFolder = dir
	if err := onDisk.checkGitEntry(path, Entry{}); err != nil {
		return err
	}
	found, err := exists(dir)
	if err != nil {
		return err
	}
	if !found {
		return nil // A copy is about to make it, and each of its entries is judged.
	}
	return walk(dir, func(path string, entry Entry) error {
		if err := onDisk.checkGitEntry(path, entry); err != nil {
			return err
		}
		return onDisk.checkArrivingContent(path, "", entry)
	})
}

// checkLostMarker refuses to turn a repository into a plain folder while it has
// hooks or settings of the host's, which would then be open to the guest.
func (v view) checkLostMarker(path string) error {
	dir := filepath.Dir(path)
	if !isMarker(path) || nameOf(dir) == dotGit {
		return nil
	}
	found, err := v.isGitFolder(dir)
	if err != nil || !found {
		return err
	}
	return v.checkRunsNothing(dir)
}

// checkRunsNothing refuses a Git folder that has a hook or a setting that a guest
// could not have put there.
func (v view) checkRunsNothing(gitFolder string) error {
	onDisk := view{Guard: v.Guard, newGitFolder: gitFolder}
	for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
		err := walk(filepath.Join(gitFolder, name), onDisk.checkLeaving)
		if err != nil && !hostfs.IsMissing(err) {
			return err
		}
	}
	return nil
}
