package ops

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// savedMemory is the memory of one suspended VM, snapshot, template or thing in the trash.
type savedMemory struct {
	// holder names what has it, for a person.
	holder string
	remedy remedy
	dir    string
	// memory is nil if err says why the holder's record cannot be read.
	memory *vm.Memory
	err    error
	// reread returns the memory that the record in dir names by now, or nil.
	reread func() *vm.Memory
}

// isStillSaved reports whether it has not been deleted, moved or resumed since it was listed.
func (m savedMemory) isStillSaved() bool {
	now := m.reread()
	return now != nil && now.State == m.memory.State
}

// remedy is the next step for a damaged memory.
type remedy string

const (
	remedyForVM remedy = "The disk is not affected: `mirage start` (vm_start) boots from it, " +
		"without the processes that were saved."
	remedyForLiveVM   remedy = "Use `mirage stop` (vm_stop) and `mirage start` (vm_start) before you take a snapshot of it."
	remedyForSnapshot remedy = "A revert or a clone boots from the snapshot's disk. " +
		"Take a new snapshot, and delete this one with `mirage snapshots rm` (snapshot_delete)."
	remedyForTemplate remedy = "Drop it with `mirage prune --all` (host_prune with all), and the next run makes it again."
	remedyForTrash    remedy = "If you recover it, it boots from its disk. Otherwise use `mirage purge` (vm_purge)."
)

// visibleMemories lists the saved memories that the caller may know of.
func visibleMemories(c *Call) []savedMemory {
	var list memoryList
	// sources has the ids of what the caller can see templates of.
	sources := map[string]bool{}
	for _, image := range c.Home.Images().List() {
		sources[image.ID] = true
	}
	for _, v := range c.VisibleVMs() {
		sources[v.ID] = true
		list.addVM(v.Name, remedyForVM, c.Home, v)
		for _, snapshot := range v.Snapshots().List() {
			sources[snapshot.ID] = true
			list.addFrozen(v.Name+"@"+snapshot.Name, remedyForSnapshot, snapshot)
		}
	}
	for _, template := range c.Home.Templates().List() {
		if c.Scope.Hides == nil || sources[template.Origin] {
			list.addFrozen("the warm template "+template.Name, remedyForTemplate, template)
		}
	}
	list.addTrash(c)
	return list
}

type memoryList []savedMemory

func (l *memoryList) addTrash(c *Call) {
	inTrash := func(name, id string) string { return name + " in the trash (" + id + ")" }
	for _, deleted := range visibleTrash(c) {
		l.addVM(inTrash(deleted.Name, deleted.ID), remedyForTrash, c.Home, deleted.VM)
		for _, snapshot := range deleted.Snapshots().List() {
			l.addFrozen(inTrash(deleted.Name+"@"+snapshot.Name, deleted.ID), remedyForTrash, snapshot)
		}
	}
	isNoBundle := func(item trashItem) bool { return item.vm == nil }
	for _, item := range slices.DeleteFunc(visibleItems(c), isNoBundle) {
		bundle, _ := item.Bundle() // the bundle has the error too
		l.addFrozen(inTrash(item.vm.Name+"@"+item.Name, item.ID), remedyForTrash, bundle)
	}
}

// addVM passes over a broken VM, which has a check of its own.
func (l *memoryList) addVM(holder string, step remedy, home store.Home, v *store.VM) {
	if v.Memory == nil {
		return
	}
	reread := func() *vm.Memory {
		now, err := home.Load(v.Dir)
		if err != nil {
			return nil
		}
		return now.Memory
	}
	*l = append(*l, savedMemory{holder: holder, remedy: step, dir: v.Dir, memory: v.Memory, reread: reread})
}

func (l *memoryList) addFrozen(holder string, step remedy, frozen store.Frozen) {
	if frozen.Err != nil {
		frozen = frozen.Reread() // its name may have been passing to another
	}
	saved := savedMemory{holder: holder, remedy: step, dir: frozen.Dir}
	switch {
	case frozen.Err != nil && !frozen.IsGone():
		saved.err = frozen.Err
	case frozen.Err == nil && frozen.Memory != nil:
		saved.memory = frozen.Memory
		saved.reread = func() *vm.Memory { return frozen.Reread().Memory }
	default:
		return
	}
	*l = append(*l, saved)
}
