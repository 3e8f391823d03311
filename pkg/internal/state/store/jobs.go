package store

// Jobs returns the ids of the jobs whose process is in the VM's memory, live or saved.
func (r Record) Jobs() []string {
	if r.Memory != nil {
		return r.Memory.JobIDs(r.ID)
	}
	return r.Status.Jobs
}

// JobsInMemories returns the ids of the jobs that run, or that a revert or a recovery
// could bring back.
func (h Home) JobsInMemories() map[string]bool {
	found := map[string]bool{}
	add := func(ids []string) {
		for _, id := range ids {
			found[id] = true
		}
	}
	for _, v := range h.loadAll(keptDir, scratchDir, trashDir) {
		add(v.Jobs())
		for _, snapshot := range v.Snapshots().List() {
			add(snapshot.Memory.JobIDs(v.ID))
		}
	}
	for _, item := range h.Items() {
		if frozen, err := item.Bundle(); err == nil {
			add(frozen.Memory.JobIDs(item.VMID))
		}
	}
	return found
}
