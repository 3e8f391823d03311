package ops

import (
	"cmp"
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// This file takes the checkpoint before a call, and tells the caller of it. An operation only
// declares what it changes, in its definition, and embeds api.Undoable in its result. withGuest
// then takes the checkpoint, so a call that is refused before it reaches the guest gets none.

// maxLabel is the most bytes that a checkpoint's label has.
const maxLabel = 200

// guestChange is what a call is about to change in a guest. The zero value is no change.
type guestChange struct {
	vm vmRef
	// A label shows argv if there is one, and otherwise text: a command line or a path.
	text string
	argv []string
	// partOf names the operation in the label, if the call is only a part of another.
	partOf string
}

// changeOfFile is the guestChange of a call on a path, unless that is a dry run.
func changeOfFile(vm vmRef, path string, dryRun bool) guestChange {
	if dryRun {
		return guestChange{}
	}
	return guestChange{vm: vm, text: path}
}

// label describes the call on one line, with credentials left out as in the audit trail.
func (g guestChange) label(operation string) string {
	detail := redact.Line(g.text, maxLabel)
	if len(g.argv) > 0 {
		detail = strings.Join(redact.Argv(g.argv[:min(len(g.argv), maxLabel)], maxLabel), " ")
	}
	label := escape.Line(strings.TrimSpace(cmp.Or(g.partOf, operation) + " " + detail))
	if len(label) <= maxLabel {
		return label
	}
	const ellipsis = "…"
	return strings.ToValidUTF8(label[:maxLabel-len(ellipsis)], "") + ellipsis
}

// callCheckpoint is the checkpoint of one call. The copies of a Call share it.
type callCheckpoint struct {
	change guestChange
	// spared are the ids of the snapshots that the call reads, which its checkpoint must not push out.
	spared []string
	// name is set once the checkpoint has been taken.
	name string
}

// planCheckpoint adds to needs the room for a checkpoint, if the changed VM takes them.
func planCheckpoint(needs *op.Needs, change guestChange) *callCheckpoint {
	if change.vm.takesCheckpoints {
		needs.Checkpoint = change.vm.name
	}
	planned := &callCheckpoint{change: change}
	for _, target := range needs.Targets {
		if target.Kind == op.SnapshotTarget {
			planned.spared = append(planned.spared, target.ID)
		}
	}
	return planned
}

// checkpointIfDue takes the call's checkpoint, if v is the VM that the call changes and has them on.
func (c *Call) checkpointIfDue(ctx context.Context, v *store.VM) error {
	planned := c.checkpoint
	if v.Checkpoints.Keep == 0 || planned == nil || planned.change.vm.id != v.ID || planned.name != "" {
		return nil
	}
	name, err := c.VMs.Checkpoint(ctx, v, planned.change.label(c.Op), planned.spared)
	if err != nil {
		return err
	}
	c.noteCheckpoint(name)
	// The room that was held for it is taken now, and a command may go on for hours.
	if c.Grant.Release != nil {
		c.Grant.Release()
	}
	return nil
}

// noteCheckpoint keeps the name for the call's result, and for its job.
func (c *Call) noteCheckpoint(name string) {
	c.checkpoint.name = name
	c.Job.SetCheckpoint(name)
}

// undoableResult is a pointer to a result that embeds api.Undoable.
type undoableResult interface{ Undo() *api.Undoable }

// nameCheckpoint puts the name of the call's checkpoint in its result, or in the hint of its error.
func nameCheckpoint[Out any](checkpoint *callCheckpoint, out Out, err error) (Out, error) {
	if checkpoint == nil || checkpoint.name == "" {
		return out, err
	}
	if err != nil {
		cause := errdefs.From(err)
		return out, cause.WithHint("%s `mirage revert %s %s` (vm_revert) goes back to before this call.",
			cause.Hint, checkpoint.change.vm.name, checkpoint.name)
	}
	if result, ok := any(&out).(undoableResult); ok {
		result.Undo().Checkpoint = checkpoint.name
	}
	return out, nil
}
