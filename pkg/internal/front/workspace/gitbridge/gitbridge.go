// Package gitbridge carries Git repositories between a host folder and its copy in a
// guest. It never runs git, on either side.
package gitbridge

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

// Place is the two sides of a workspace.
type Place struct {
	// Host is a folder free of links, and Guest an absolute one.
	Host, Guest string
	Agent       *agentclient.Client
	// TempDir is a private folder for staging. The caller deletes it.
	TempDir string
	// LeftOut reports whether the guest does not get a path of the workspace. It may be nil.
	LeftOut func(path string) bool
	// Nested are the folders of the workspace that hold a .git.
	Nested []string
	// MayRead reports whether the caller may read a Git folder outside Host. Nil means no.
	MayRead func(hostPath string) bool
}

// Sent is the outcome of Send or Update.
type Sent struct {
	// Fingerprint stands for the state of the host's repositories.
	Fingerprint string
	// Notices say what the guest lacks. They are safe to print.
	Notices []string
}

// Commit is one commit that the guest made. Its text is the guest's, so escape it.
type Commit struct{ ID, Subject, Author string }

// Branch is the guest's commits, checked and ready to land.
type Branch struct {
	// Name is the branch's name, without refs/heads/.
	Name string
	// Head is the commit that the branch will point at.
	Head string
	// Previous is the commit that it points at now. It is empty for a new branch.
	Previous string
	// Commits are the new commits, the newest first.
	Commits []Commit
	// ChangedPaths are the paths that those commits add, change or delete, sorted.
	ChangedPaths []string
	// MissingSubmodules are the submodules that the commits point at a commit that the host lacks.
	MissingSubmodules []string
	// Digest stands for exactly what Land will do.
	Digest string
}

var errPending = errdefs.New(api.CodeUnsupported, "Git is not carried yet")

// Send makes the guest's Git folders mirror the host's.
func Send(ctx context.Context, place Place, previous string) (Sent, error) { return Sent{}, nil }

// Update adds the host's new commits to the guest's repositories.
func Update(ctx context.Context, place Place, previous string) (Sent, error) { return Sent{}, nil }

// FetchBranch reads the guest's new commits into TempDir and checks them.
func FetchBranch(ctx context.Context, place Place, name string) (*Branch, error) {
	return nil, errPending
}

// Land writes the commits and then the branch. TempDir must still exist.
func (b *Branch) Land(ctx context.Context) error { return errPending }
