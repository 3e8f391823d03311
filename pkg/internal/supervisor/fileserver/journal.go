package fileserver

import (
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// Journal remembers how the latest changes in a mount ended. If a stream breaks
// before a reply arrives, the agent learns the outcome from it and does not repeat
// the change.
type Journal struct {
	mu       sync.Mutex
	outcomes []remotefs.Outcome
}

// Outcomes returns what the journal holds, oldest first.
func (j *Journal) Outcomes() []remotefs.Outcome {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.outcomes)
}

func (j *Journal) record(request remotefs.Request, reply remotefs.Reply) {
	if request.ID == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.outcomes) == remotefs.MaxOutcomes {
		j.outcomes = j.outcomes[1:]
	}
	outcome := remotefs.Outcome{ID: request.ID, Errno: reply.Errno, Attr: reply.Attr}
	j.outcomes = append(j.outcomes, outcome)
}
