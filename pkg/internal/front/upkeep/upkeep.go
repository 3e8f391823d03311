// Package upkeep does the chores that a daemon would, if Mirage had one. Every command
// begins with them: it follows a home that has moved, and clears garbage.
package upkeep

import (
	"context"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	// fullSweepInterval is how often a command pays for a search for all garbage.
	fullSweepInterval = 10 * time.Minute
	// clearTimeout keeps a frozen process that has a lock from holding up every command.
	clearTimeout = 250 * time.Millisecond
)

// Sweeper finds and clears the garbage of one home.
type Sweeper struct {
	Home      store.Home
	Jobs      job.Folder
	Retention store.Retention
}

// Garbage finds what crashes left behind and what has outlived its retention.
func (s *Sweeper) Garbage() []store.Garbage {
	garbage := s.Home.Garbage(s.Retention)
	for _, dir := range s.Jobs.Expired(s.Home.JobsInMemories()) {
		garbage = append(garbage, store.Garbage{Kind: "old job", Path: dir})
	}
	return garbage
}

// Sweep settles the applies that were killed, removes the VMs that are overdue, and now and
// then all other garbage too. What fails is left for the next sweep.
func (s *Sweeper) Sweep(ctx context.Context) {
	recoverCtx, cancel := context.WithTimeout(ctx, clearTimeout)
	workspace.Recover(recoverCtx, s.Home)
	cancel()

	for _, garbage := range s.due() {
		clearCtx, cancel := context.WithTimeout(ctx, clearTimeout)
		_ = garbage.Clear(clearCtx)
		cancel()
	}
}

func (s *Sweeper) due() []store.Garbage {
	stamp := s.Home.SweepStamp()
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) <= fullSweepInterval {
		return s.Home.OverdueVMs()
	}
	_ = os.WriteFile(stamp, nil, 0o600)
	return s.Garbage()
}
