package api

// CheckpointsArg is the setting with which a VM takes a snapshot before each step.
type CheckpointsArg struct {
	Checkpoints *int `json:"checkpoints,omitempty" desc:"Snapshot before each command and file change, and keep this many. Results name it, for vm_revert." min:"0" max:"1000"`
}

// Undoable is in the result of each call before which a VM can take a checkpoint.
type Undoable struct {
	Checkpoint string `json:"checkpoint,omitempty" desc:"The snapshot from just before the call, if the VM takes checkpoints. vm_revert takes it."`
}

// Undo returns this part of a result that embeds it.
func (u *Undoable) Undo() *Undoable { return u }
