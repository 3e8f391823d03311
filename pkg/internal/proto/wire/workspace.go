package wire

import (
	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
)

// The calls on a workspace. Their byte streams are those of package manifest.
const (
	// CallFillWorkspace puts each entry of its stream in a folder that nobody uses yet.
	CallFillWorkspace Call[FillWorkspace, WorkspaceFilled] = "workspace.fill"
	// CallScanWorkspace sends a listing, with hashes and without content.
	CallScanWorkspace Call[ScanWorkspace, None] = "workspace.scan"
	// CallReadWorkspace sends what is at each path, with its content and without its hash.
	CallReadWorkspace Call[ReadWorkspace, None] = "workspace.read"
	// CallEditWorkspace changes several paths, all or none. For each, its stream has the entry
	// that must be there, and then the new one with its content.
	CallEditWorkspace Call[EditWorkspace, None] = "workspace.edit"
)

// FillWorkspace is the request of CallFillWorkspace.
type FillWorkspace struct {
	Dir string
	// Cache is set if the stream has the whole workspace, in order. See ScanWorkspace.
	Cache string
}

// WorkspaceFilled is the reply of CallFillWorkspace.
type WorkspaceFilled struct {
	// WasEmpty says that the folder has nothing but what was sent.
	WasEmpty bool
}

// ScanWorkspace is the request of CallScanWorkspace.
type ScanWorkspace struct {
	Dir string
	// Cache is a file in which the agent keeps a listing, so that it hashes only what has changed.
	Cache   string
	Exclude []string
	Outside []gitignore.Outside
}

// ReadWorkspace is the request of CallReadWorkspace.
type ReadWorkspace struct {
	Dir   string
	Paths []string
}

// EditWorkspace is the request of CallEditWorkspace.
type EditWorkspace struct {
	Dir string
	// ID tells this edit's work folder from any other.
	ID string
}
