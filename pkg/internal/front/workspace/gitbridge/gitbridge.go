// Package gitbridge carries Git repositories between a host folder and its copy in a
// guest. It never runs git, on either side.
//
// The guest gets a repository that is built anew: the objects that the refs and the index
// reach, and settings from an allowlist. Each submodule and nested repository gets a .git
// folder of its own. The guest's commits come back object by object, as the host asks for
// them, so the host never parses a guest's pack.
//
// Send and Update (send.go) make one transfer for each repository: a selection finds the objects,
// staging writes the files, and the agent installs them. FetchBranch (fetch.go) gathers the
// guest's objects in a spool and checks what they change, and Branch.Land writes them.
//
// The library go-git (version 5) is not used. It chooses SHA-1 or SHA-256 when it is compiled,
// refuses a split or a sparse index, and has neither partial clones nor the checks of `git fsck`.
package gitbridge

import (
	"path"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

// Place is the two sides of a workspace.
type Place struct {
	// Host is a folder free of links, and Guest an absolute one.
	Host, Guest string
	Agent       *agentclient.Client
	// TempDir is a private folder for staging. The caller deletes it.
	TempDir string
	// LeftOut reports whether the guest does not get a path of the workspace. What is in such
	// a folder is left out too. It may be nil.
	LeftOut func(path string) bool
	// Nested are the folders of the workspace that hold a .git.
	Nested []string
	// MayRead reports whether the caller may read a path outside Host. Nil means no.
	MayRead func(hostPath string) bool
}

// topFolder is the workspace itself, as a path of the workspace.
const topFolder = "."

func (p Place) hostPath(folder string) string  { return filepath.Join(p.Host, folder) }
func (p Place) guestPath(folder string) string { return path.Join(p.Guest, folder) }

// repositoryFolders returns the folders whose repositories the guest may have, sorted.
func (p Place) repositoryFolders() []string {
	folders := append([]string{topFolder}, p.Nested...)
	slices.Sort(folders)
	isWithheld := func(folder string) bool { return !filepath.IsLocal(folder) || p.leavesOut(folder) }
	return slices.DeleteFunc(slices.Compact(folders), isWithheld)
}

// relative returns a host path as a path of the workspace, if it is inside.
func (p Place) relative(hostPath string) (name string, isInside bool) {
	name, err := filepath.Rel(p.Host, hostPath)
	return name, err == nil && filepath.IsLocal(name)
}

// leavesOut asks LeftOut about a path and each folder above it.
func (p Place) leavesOut(name string) bool {
	if p.LeftOut == nil {
		return false
	}
	for ; name != topFolder && name != "/"; name = path.Dir(name) {
		if p.LeftOut(name) {
			return true
		}
	}
	return false
}

// join appends a name to a path that may be empty. Unlike path.Join, it cleans nothing away.
func join(folder, name string) string {
	if folder == "" || folder == topFolder {
		return name
	}
	return folder + "/" + name
}
