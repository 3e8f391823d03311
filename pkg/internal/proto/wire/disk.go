package wire

import (
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The calls for a helper VM that reads the disks attached to it.
const (
	// CallEnterDisk mounts the disks read-only. From then on, every call sees the first as /,
	// and the agent runs no program.
	CallEnterDisk Call[EnterDisk, None] = "disk.enter"
	// CallCheckDisk fails unless the agent is in a disk. One that has restarted is not.
	CallCheckDisk Call[None, None] = "disk.check"
	// CallDiffDisks finds how the first disk differs from the second. Its byte stream has the
	// changes in order of path. Each is a varint length and an encoded treediff.Change.
	CallDiffDisks Call[DiffDisks, DiffedDisks] = "disk.diff"
)

// EnterDisk describes the attached disks.
type EnterDisk struct {
	// Process is that of the first disk's VM.
	Process vm.Process
	Disks   []AttachedDisk
	// Covered are folders of the first disk that are to look empty, since volumes hide them.
	Covered []string
}

// AttachedDisk is what the host knows of a disk.
type AttachedDisk struct {
	// Synced says that it was taken from a running guest which had just flushed its caches.
	Synced bool
}

// DiffDisks says what to compare.
type DiffDisks struct {
	// Paths are resolved as those of the file calls are. None means the whole disk.
	Paths []string
	// Skip has the absolute paths of the folders to leave out.
	Skip []string
}

// DiffedDisks follows the changes.
type DiffedDisks struct {
	// Missing are those of Paths that neither disk has.
	Missing []string
}

// MaxChangeSize bounds an encoded treediff.Change, which holds up to two paths.
const MaxChangeSize = 2*treediff.MaxPathLength + 1024
