package audit

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// VMSet is the VMs that a name, a glob or an id means in a trail. A name can pass from one VM
// to another, and a VM can have several names, so calls are matched by id too.
type VMSet struct {
	ids map[string]bool
	// Namesakes has, for each name in lower case that several of them have had, their ids,
	// oldest first.
	Namesakes map[string][]string
	// HasOldCalls says that some calls were recorded by an earlier release, without ids.
	HasOldCalls bool
}

// IdentifyVMs finds the VMs that have ever had a name which matches a glob, or whose id
// begins so. It reads the whole trail.
func (t Trail) IdentifyVMs(glob string) (*VMSet, error) {
	files, err := t.openFiles()
	if err != nil {
		return nil, err
	}
	defer closeAll(files)
	set := &VMSet{ids: map[string]bool{}, Namesakes: map[string][]string{}}
	err = eachEntry(files, func(entry Entry) error {
		if entry.Effect == "" && entry.namesVM(glob) {
			set.HasOldCalls = true
		}
		for _, target := range entry.Targets {
			set.consider(glob, target)
		}
		return nil
	})
	for name, ids := range set.Namesakes {
		if len(ids) == 1 {
			delete(set.Namesakes, name)
		}
	}
	return set, err
}

func (s *VMSet) consider(glob string, target op.Target) {
	isIDPrefix := len(glob) >= store.MinIDPrefix && strings.HasPrefix(target.ID, strings.ToLower(glob))
	isMeant := isIDPrefix || matchesGlob(glob, target.Name)
	if target.Kind != op.VMTarget || !isMeant {
		return
	}
	s.ids[target.ID] = true
	name := strings.ToLower(target.Name)
	if !slices.Contains(s.Namesakes[name], target.ID) {
		s.Namesakes[name] = append(s.Namesakes[name], target.ID)
	}
}

// concerns reports whether a call has acted on one of the VMs. A nil set has none.
func (s *VMSet) concerns(entry Entry) bool {
	isInSet := func(target op.Target) bool { return s.ids[target.ID] }
	return s != nil && slices.ContainsFunc(entry.Targets, isInSet)
}

func (e *Entry) namesVM(glob string) bool {
	return slices.ContainsFunc(e.VMs, func(name string) bool { return matchesGlob(glob, name) })
}
