package wire

import "strconv"

// The calls for a builder: a helper VM that carries out the steps of a Dockerfile. Its first
// attached disk has the stage that is being built.
const (
	// CallMountStage mounts each attached disk at its DiskRoot.
	CallMountStage Call[MountStage, None] = "stage.mount"
	// CallRunStep runs a command in a container whose root is the stage. Its byte stream has the
	// command's stdout and stderr together. Closing the call kills the command.
	CallRunStep Call[RunStep, Exit] = "stage.run"
	// CallFreezeStage writes out the stage's file system and holds its writes, or lets them go on.
	CallFreezeStage Call[FreezeStage, None] = "stage.freeze"
	// CallReleaseCaches unmounts the disks of cache mounts, once no step runs.
	CallReleaseCaches Call[None, None] = "stage.release-caches"
)

// DiskRoot returns where a builder has mounted one of its attached disks.
func DiskRoot(index int) string { return "/run/mirage/stage/" + strconv.Itoa(index) }

// MountStage says what the attached disks are for. Any further ones are blank.
type MountStage struct {
	Disks []StageDisk
}

// StageDisk is one of them.
type StageDisk struct {
	Use DiskUse
	// BootsItself says that it has partitions, of which one is a system's root.
	BootsItself bool
}

// DiskUse is what a builder does with a disk.
type DiskUse string

// The uses.
const (
	// AsStage is written, and its file system grows to the size of the disk.
	AsStage DiskUse = "stage"
	// AsSource is only read.
	AsSource DiskUse = "source"
	// AsCache holds a cache mount.
	AsCache DiskUse = "cache"
)

// FreezeStage is the request of CallFreezeStage.
type FreezeStage struct {
	Frozen bool
}

// RunStep describes the command of a RUN instruction.
type RunStep struct {
	Argv, Env []string
	Dir, User string
	// Mounts are made in this order.
	Mounts    []StepMount
	NoNetwork bool
}

// StepMount is something that a step sees at Target, and that does not become part of the stage.
type StepMount struct {
	Kind     StepMountKind
	Target   string
	ReadOnly bool
	// Root is a folder of the builder, and Path is resolved as if that were /.
	Root, Path string
	// Content is that of a MountFile.
	Content []byte
	// UID, GID and Mode are those of a MountFile, and of a MountCache whose Path is new.
	UID, GID, Mode uint32
	// Size limits a MountTmpfs, unless it is zero.
	Size int64
}

// StepMountKind says what a StepMount shows.
type StepMountKind string

// The kinds.
const (
	// MountCopy shows Path. What the step writes there is discarded.
	MountCopy StepMountKind = "copy"
	// MountCache shows the folder Path, and keeps what the step writes.
	MountCache StepMountKind = "cache"
	MountTmpfs StepMountKind = "tmpfs"
	MountFile  StepMountKind = "file"
)
