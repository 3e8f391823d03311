package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// This file decides which host paths a caller may read and write.

// pathUse is what a call does with a host path, as a refusal words it.
type pathUse string

const (
	reading pathUse = "reading"
	writing pathUse = "writing"
	// A profile's workspaces allow these two, and neither of those above.
	readingWorkspace pathUse = "a workspace from"
	applying         pathUse = "applying changes to"
)

// resolveAll returns a profile's folders without symbolic links. It leaves out those that
// cannot be resolved, which so allow nothing.
func (p Profile) resolveAll(folders []string) []string {
	resolved := []string{}
	for _, folder := range folders {
		if folder == config.GivenFolder {
			if !p.client.DirGiven {
				continue
			}
			folder = config.StartFolder
		}
		if strings.HasPrefix(folder, config.StartFolder) && !IsProject(p.client.Dir) {
			continue
		}
		path, err := p.client.Resolve(folder)
		if err == nil {
			resolved = append(resolved, path)
		}
	}
	return resolved
}

// project returns the folder that the caller works in, or "" if that fails IsProject.
func (p Profile) project() string {
	if folders := p.resolveAll([]string{config.StartFolder}); len(folders) > 0 {
		return folders[0]
	}
	return ""
}

// IsProject reports whether a profile's "." may stand for a folder. It may not if the folder
// is or holds the user's home: desktop applications start servers there or in /, although
// nobody has chosen to share that folder.
func IsProject(dir string) bool {
	resolved, err := op.Client{}.Resolve(dir)
	if err != nil || resolved == "/" {
		return false
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return true
	}
	// The home can be a link, so check the folders above its target as well as those above it.
	resolvedHome, err := filepath.EvalSymlinks(home)
	if err == nil && hostfs.Within(resolvedHome, resolved) {
		return false
	}
	return !hostfs.Within(home, dir)
}

// checkPath refuses a host path outside the profile's folders, and any path that
// is, holds or lies in Mirage's state.
func (p Profile) checkPath(home store.Home, path string, use pathUse) error {
	// Wherever such a path leads by now, the plan was made without a look at its files.
	if slices.Contains(p.unresolved, path) {
		return p.refusePath(path, use)
	}
	// A stored path, such as that of a mount, may have become a link since.
	path, isWithin, err := p.client.ResolveWithin(path, p.isOutside)
	if err != nil {
		return err
	}
	if !isWithin || !withinAny(path, p.foldersFor(use)) {
		return p.refusePath(path, use)
	}
	protectedPaths := slices.Concat(home.PrivateDirs(), p.trusted)
	if use == writing || use == applying {
		protectedPaths = append(protectedPaths, ownPrograms()...)
	}
	for _, protected := range protectedPaths {
		if filepath.IsAbs(protected) && p.overlaps(path, protected) {
			return p.refuse("does not allow %s %s, which overlaps Mirage's own %s", use, path, protected).
				WithHint("Use a path beside it.")
		}
	}
	return nil
}

// foldersFor returns the host folders in which the profile allows a use.
func (p Profile) foldersFor(use pathUse) []string {
	folders := p.Write
	if use == reading || use == readingWorkspace {
		folders = slices.Concat(folders, p.Read)
	}
	if use == readingWorkspace || use == applying {
		folders = slices.Concat(folders, p.Workspaces)
	}
	return p.resolveAll(folders)
}

// isOutside is the profile's op.Outside. A workspace can be read from each of its folders.
func (p Profile) isOutside(path string) bool { return !withinAny(path, p.foldersFor(readingWorkspace)) }

// refusePath is for a path outside the folders of a use.
func (p Profile) refusePath(path string, use pathUse) error {
	allowed := p.foldersFor(use)
	refusal := p.refuse("does not allow %s %s on the host", use, path)
	if len(allowed) > 0 {
		return refusal.WithHint("Use a path under %s.", strings.Join(allowed, " or "))
	}
	if workspaces := p.resolveAll(p.Workspaces); len(workspaces) > 0 {
		return refusal.WithHint("It allows %s only as a workspace. "+
			"Give that as the workspace of a new VM, and apply the changes when you are done.",
			strings.Join(workspaces, " or "))
	}
	return refusal.WithHint("It has no folder for that. A person can name a project's folder " +
		"with `mirage mcp install CLIENT --dir FOLDER`, or add one to the profile in config.toml.")
}

func withinAny(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return hostfs.Within(path, folder) })
}

// ownPrograms returns Mirage's programs. An agent that could replace one would get to run its
// own code on the host.
func ownPrograms() []string {
	front, _ := os.Executable() // what is not found is not absolute, and is passed over
	supervisor, _ := programs.Supervisor()
	return []string{front, supervisor}
}

// overlaps reports whether path is, holds or lies in protected.
func (p Profile) overlaps(path, protected string) bool {
	// It is compared as written too, since a link on the way to it could be replaced.
	if hostfs.Within(protected, path) {
		return true
	}
	resolved, err := p.client.Resolve(protected)
	if err != nil {
		return false
	}
	return hostfs.Within(path, resolved) || hostfs.Within(resolved, path)
}
