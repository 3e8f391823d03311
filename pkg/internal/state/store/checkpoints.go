package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// A checkpoint is a snapshot that Mirage takes by itself before a call, and deletes when there
// are enough newer ones. Its name has its number, so the names alone give their order, and a
// call reads only the record of a checkpoint that it deletes.

const (
	checkpointPrefix = "checkpoint-"
	// maxSkippedNumber keeps a user's name with a huge number from using up all the numbers.
	maxSkippedNumber = 1_000_000_000
)

// Checkpoints is a VM's setting for checkpoints. It is no part of the bundle, so a revert
// leaves it alone, and no copy of the VM inherits it.
type Checkpoints struct {
	// Keep is how many the VM keeps. With 0 it takes none.
	Keep int `json:"keep,omitempty"`
	// Last is the number of the latest. It never goes back, so no name is used twice.
	Last int `json:"last,omitempty"`
}

// CheckpointMark is in the record of a snapshot that was taken as a checkpoint.
type CheckpointMark struct {
	Number int `json:"number"`
	// Label describes the call that followed it.
	Label string `json:"label"`
}

func checkpointName(number int) string { return checkpointPrefix + strconv.Itoa(number) }

// checkpointNumber returns the number in a name such as checkpoint-7, and 0 for any other name.
func checkpointNumber(name string) int {
	digits, hasPrefix := strings.CutPrefix(strings.ToLower(name), checkpointPrefix)
	number, err := strconv.Atoi(digits)
	if !hasPrefix || err != nil || number < 0 || strconv.Itoa(number) != digits {
		return 0
	}
	return number
}

// IsCheckpoint reports whether Mirage may delete a snapshot by itself. One that was renamed
// still has its mark, but has become the user's.
func (f Frozen) IsCheckpoint() bool {
	return f.Checkpoint != nil && f.Name == checkpointName(f.Checkpoint.Number)
}

// CheckSnapshotName refuses a name for a user's snapshot that a checkpoint of the VM has had, or
// may get. A VM that never had checkpoints can use any name.
func (v *VM) CheckSnapshotName(name string) error {
	if v.Checkpoints == (Checkpoints{}) || checkpointNumber(name) == 0 {
		return nil
	}
	return errdefs.New(api.CodeInvalidArgument, "names such as %s are for the checkpoints of %s", name, v.Name).
		WithHint("Pick another name.")
}

// CountOwnSnapshots returns how many of the VM's snapshots are not checkpoints, going by their names.
func (v *VM) CountOwnSnapshots() int {
	names := v.Snapshots().Names()
	return len(names) - len(v.checkpointNumbers(names))
}

// checkpointNumbers returns the numbers in those names that can be checkpoints, the latest first.
func (v *VM) checkpointNumbers(names []string) []int {
	var numbers []int
	for _, name := range names {
		if number := checkpointNumber(name); number > 0 && number <= v.Checkpoints.Last {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers
}

// PutCheckpoint commits a stage, which holds the files of frozen, as the VM's next checkpoint.
// The caller has the turn.
func (v *VM) PutCheckpoint(ctx context.Context, stage *Stage, frozen Frozen, label string) (Frozen, error) {
	// A user may have given such names before the VM took checkpoints. The numbers start above
	// those, so that none of them takes the place of a checkpoint among the latest.
	highest := 0
	for _, name := range v.Snapshots().Names() {
		if number := checkpointNumber(name); number <= maxSkippedNumber {
			highest = max(highest, number)
		}
	}
	// The number is committed first. A crash then skips one, and cannot repeat one.
	err := v.Update(func(r *Record) { r.Checkpoints.Last = max(r.Checkpoints.Last, highest) + 1 })
	if err != nil {
		return Frozen{}, err
	}
	frozen.Name = checkpointName(v.Checkpoints.Last)
	frozen.Checkpoint = &CheckpointMark{Number: v.Checkpoints.Last, Label: label}
	return v.Snapshots().Put(ctx, stage, frozen, false)
}

// PruneCheckpoints deletes for good the checkpoints that are older than those which the VM keeps,
// except for those whose ids are in spared. It returns how many it deleted. The caller has the turn.
func (v *VM) PruneCheckpoints(ctx context.Context, spared []string) (deleted int, err error) {
	snapshots := v.Snapshots()
	numbers := v.checkpointNumbers(snapshots.Names())
	for _, number := range numbers[min(v.Checkpoints.Keep, len(numbers)):] {
		old := readFrozen(snapshots.path(checkpointName(number)))
		if old.Err != nil && !old.IsGone() {
			// Without its record it cannot be told from a user's snapshot.
			err = errors.Join(err, old.Err)
		}
		if !old.IsCheckpoint() || slices.Contains(spared, old.ID) {
			continue
		}
		if removeErr := snapshots.RemoveEntry(ctx, old); removeErr != nil {
			err = errors.Join(err, removeErr)
			continue
		}
		deleted++
	}
	return deleted, err
}
