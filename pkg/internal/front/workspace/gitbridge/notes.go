package gitbridge

import (
	"encoding/json"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The notes are kept in the guest's Git folder, so they follow it through snapshots and
// forks. A guest that forges one only gets less, or has its own HEAD moved.

const noteFormat = 1

// maxNotedCommits keeps a note within wire.MaxGitNote. What is dropped is sent again.
const maxNotedCommits = 10_000

// objectsNote says which objects the guest has had from the host.
type objectsNote struct {
	Format int `json:"format"`
	// Packs hold them. Each has a .keep file, so that `git gc` leaves it alone.
	Packs []string `json:"packs"`
	// Tips are commits and tags that came with all that they reach, as far as Shallow.
	Tips    []gitobject.ID `json:"tips"`
	Shallow []gitobject.ID `json:"shallow,omitempty"`
	// Since, if set, is the time of the oldest commit that fitted the limits.
	Since int64 `json:"since,omitempty"`
	// Partial says that objects were held back.
	Partial bool `json:"partial,omitempty"`
	// Absent are the patterns that keep what is left out from being checked out.
	Absent []byte `json:"absent,omitempty"`
	// Scope is a digest of what decided which objects were sent, apart from the tips.
	Scope string `json:"scope"`
}

// readObjectsNote returns an empty note unless the guest still has all that its note lists.
func readObjectsNote(state wire.GitState) objectsNote {
	var note objectsNote
	if err := json.Unmarshal(state.ObjectsNote, &note); err != nil || note.Format != noteFormat {
		return objectsNote{}
	}
	kept := setOf(state.KeptPacks)
	if slices.ContainsFunc(note.Packs, func(pack string) bool { return !kept[pack] }) {
		return objectsNote{}
	}
	return note
}

// headNote is the host's position that the guest took last.
type headNote struct {
	Format   int              `json:"format"`
	Position wire.GitPosition `json:"position"`
}

func readHeadNote(state wire.GitState) (wire.GitPosition, bool) {
	var note headNote
	if err := json.Unmarshal(state.HeadNote, &note); err != nil || note.Format != noteFormat {
		return wire.GitPosition{}, false
	}
	return note.Position, true
}

func encodeNote[Note objectsNote | headNote](note Note) []byte {
	content, _ := json.Marshal(note) // plain data cannot fail
	return content
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
