package ops

import (
	"context"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkpointSetting is the argument checkpoints of vm_create or vm_configure, once it is resolved.
type checkpointSetting struct {
	// keep is nil if the argument was left out.
	keep *int
	// before is how many the VM kept when the gate judged the call.
	before int
}

// resolveCheckpoints adds to needs what the setting amounts to. v is nil for a new VM.
func resolveCheckpoints(c *Call, needs *op.Needs, arg api.CheckpointsArg, v *store.VM) checkpointSetting {
	setting := checkpointSetting{keep: arg.Checkpoints}
	if v != nil {
		setting.before = v.Checkpoints.Keep
	}
	if setting.after() > setting.before {
		needs.Require(api.VMSnapshot)
	}
	if v != nil && setting.after() < setting.before {
		needs.Require(api.SnapshotDelete)
		needPurge(c, needs, v.Owner, "the older checkpoints of the VM "+v.Name)
	}
	return setting
}

// after returns how many the VM is to keep.
func (s checkpointSetting) after() int {
	if s.keep == nil {
		return s.before
	}
	return *s.keep
}

// checkHost refuses to turn checkpoints on where every call would then fail, and returns what
// to know of their cost here.
func (s checkpointSetting) checkHost(ctx context.Context, c *Call, hardware vm.Hardware) ([]string, error) {
	if s.before > 0 || s.after() == 0 {
		return nil, nil
	}
	probed, err := c.Spawner.Probe(ctx, hardware)
	if err != nil {
		return nil, nil //nolint:nilerr // The VM cannot start either, and its start says why.
	}
	if probed.CannotSave != "" {
		const format = "a checkpoint holds the guest's memory, which this host cannot save: %s"
		return nil, errdefs.New(api.CodeUnsupported, format, probed.CannotSave).
			WithHint("Leave out --checkpoints (checkpoints). Stop the VM and take a snapshot before a risky step.")
	}
	// A driver without overlays saves a machine whole, and not what has changed.
	if !probed.Overlays {
		return []string{"On this host each checkpoint pauses the guest and writes all of its memory, " +
			"which can take seconds and gigabytes."}, nil
	}
	return nil, nil
}

// checkVM refuses a change to an existing VM. The caller has the turn.
func (s checkpointSetting) checkVM(c *Call, v *store.VM) error {
	if s.keep == nil {
		return nil
	}
	if v.Role != store.Kept && *s.keep > 0 {
		return errdefs.New(api.CodeWrongState, "%s ends with its command, and its checkpoints would too", v.Name).
			WithHint("Keep a copy with `mirage clone %s NAME` (vm_clone).", v.Name)
	}
	// What the gate took for a rise may be a fall by now, which it has not allowed.
	if v.Checkpoints.Keep != s.before && !c.Client.IsPerson() {
		return errdefs.New(api.CodeWrongState, "the checkpoints of %s were set after this call began", v.Name).
			WithHint("Nothing was changed. See them with `mirage info %s` (vm_info), and call again.", v.Name)
	}
	return nil
}

// prune deletes the checkpoints that a changed VM no longer keeps, and says so.
func (s checkpointSetting) prune(ctx context.Context, c *Call, v *store.VM) (notices []string) {
	if s.keep == nil {
		return nil
	}
	deleted, err := c.VMs.PruneCheckpoints(ctx, v, nil)
	if deleted > 0 {
		notices = append(notices, fmt.Sprintf("Checkpoints that were deleted for good: %d.", deleted))
	}
	if err != nil {
		notices = append(notices, "Not all older checkpoints could be deleted: "+err.Error()+".")
	}
	return notices
}

// mountNotices names what checkpoints will not undo, if the call turns them on or changes the mounts.
func (s checkpointSetting) mountNotices(before, now []vm.Mount) (notices []string) {
	if s.after() == 0 {
		return nil
	}
	for _, mount := range now {
		wasWritable := func(old vm.Mount) bool { return old.Guest == mount.Guest && !old.ReadOnly }
		isKnown := s.before > 0 && slices.ContainsFunc(before, wasWritable)
		if !mount.ReadOnly && !isKnown {
			notices = append(notices, fmt.Sprintf(
				"Checkpoints do not undo changes in the mount %s, which is the host's.", mount.Guest))
		}
	}
	return notices
}

// checkpointNotices says which step a revert undoes, since the caller may have meant another.
func checkpointNotices(target store.Frozen) []string {
	if !target.IsCheckpoint() {
		return nil
	}
	return []string{notice.Remark(fmt.Sprintf("%s is from before %q.", target.Name, target.Checkpoint.Label))}
}
