package ops

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func summarizeSnapshot(snapshot store.Frozen) api.SnapshotSummary {
	summary := api.SnapshotSummary{
		Snapshot:  snapshot.Name,
		Created:   snapshot.Created,
		Memory:    snapshot.Memory != nil,
		Bytes:     hostfs.Exclusive(snapshot.Dir),
		Automatic: snapshot.IsCheckpoint(),
	}
	if snapshot.Checkpoint != nil {
		summary.Label = snapshot.Checkpoint.Label
	}
	if snapshot.Err != nil {
		summary.Error = snapshot.Err.Error()
	}
	return summary
}

func summarizeSnapshots(v *store.VM) []api.SnapshotSummary {
	var summaries []api.SnapshotSummary
	for _, snapshot := range v.Snapshots().List() {
		summaries = append(summaries, summarizeSnapshot(snapshot))
	}
	return summaries
}

// summarizeLatestSnapshots has at most limit of the user's snapshots and limit checkpoints, oldest
// first. Under one limit for both, checkpoints would soon hide all of the user's.
func summarizeLatestSnapshots(v *store.VM, limit int) []api.SnapshotSummary {
	var summaries []api.SnapshotSummary
	var own, checkpoints int
	for _, snapshot := range slices.Backward(v.Snapshots().List()) {
		count := &own
		if snapshot.IsCheckpoint() {
			count = &checkpoints
		}
		*count++
		if *count <= limit {
			summaries = append(summaries, summarizeSnapshot(snapshot))
		}
	}
	slices.Reverse(summaries)
	return summaries
}

// snapshotRef is a snapshot in a plan. It may be damaged, or missing.
type snapshotRef struct {
	name string
	// id is empty if the snapshot could not be read.
	id string
}

// needSnapshot notes which of a VM's snapshots has a name. A missing one is no error yet,
// since the caller may not be allowed to know.
func needSnapshot(needs *op.Needs, v *store.VM, name string) snapshotRef {
	snapshot, _ := v.Snapshots().Get(name)
	needs.AddTarget(op.SnapshotTarget, name, snapshot.ID)
	return snapshotRef{name: name, id: snapshot.ID}
}

// load refuses a snapshot that has taken the name since. It returns a damaged one with Err set.
func (r snapshotRef) load(v *store.VM) (store.Frozen, error) {
	snapshot, err := v.Snapshots().Get(r.name)
	if snapshot.Name == "" {
		return store.Frozen{}, err
	}
	if snapshot.ID != r.id {
		return store.Frozen{}, store.ReplacedError(snapshot.Name)
	}
	return snapshot, nil
}

// snapshotPlan is the plan of a call on one snapshot.
type snapshotPlan[Args any] struct {
	vmPlan[Args]
	snapshot snapshotRef
}
