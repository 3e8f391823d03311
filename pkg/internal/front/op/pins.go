package op

import (
	"slices"
	"strings"
	"sync"
)

// TargetKind says what a Target is.
type TargetKind string

// The kinds.
const (
	VMTarget       TargetKind = "vm"
	SnapshotTarget TargetKind = "snapshot"
	ImageTarget    TargetKind = "image"
	TrashTarget    TargetKind = "trash"
	// PageTarget is the viewer's page from which a call comes.
	PageTarget TargetKind = "page"
)

// Target is something that a call acts on. Its name can pass to another thing at any
// moment, and its id cannot.
type Target struct {
	Kind TargetKind `json:"kind"`
	Name string     `json:"name,omitempty"`
	ID   string     `json:"id"`
}

// Pins remembers what each name stood for when a call first looked it up. So the call
// runs on what the gate has judged, and an approval serves nothing else.
type Pins struct {
	mu      sync.Mutex
	targets []Target
}

// Pin binds a name to an id, unless it is bound already, and returns the id that holds.
// An empty id says that nothing has the name.
func (p *Pins) Pin(kind TargetKind, name, id string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if earlier, found := idOf(p.targets, kind, name); found {
		return earlier
	}
	p.targets = append(p.targets, Target{Kind: kind, Name: name, ID: id})
	return id
}

// ID returns the id that a name is bound to.
func (p *Pins) ID(kind TargetKind, name string) (id string, pinned bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return idOf(p.targets, kind, name)
}

// existing returns the targets whose names stood for something.
//
//nolint:unused // it is called through Operation
func (p *Pins) existing() []Target {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.targets), func(target Target) bool { return target.ID == "" })
}

// ID returns the id of what a name stood for when the call was resolved.
func (n Needs) ID(kind TargetKind, name string) (id string, found bool) {
	return idOf(n.Targets, kind, name)
}

func idOf(targets []Target, kind TargetKind, name string) (id string, found bool) {
	for _, target := range targets {
		if target.Kind == kind && strings.EqualFold(target.Name, name) {
			return target.ID, true
		}
	}
	return "", false
}
