// Package upkeep does the chores that a daemon would, if Mirage had one. Every command
// begins with them: it follows a home that has moved, and clears garbage.
package upkeep

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	// fullSweepInterval is how often a command pays for a search for all garbage.
	fullSweepInterval = 10 * time.Minute
	// clearTimeout keeps a frozen process that has a lock from holding up every command.
	clearTimeout = 250 * time.Millisecond
	// finishTimeout does the same for a replacement, which has to reach a guest.
	finishTimeout = 5 * time.Second
)

// Sweeper finds and clears the garbage of one home.
type Sweeper struct {
	Home      store.Home
	Jobs      *vmjobs.Service
	Trail     audit.Trail
	Retention store.Retention
}

// Garbage finds what crashes left behind and what has outlived its retention. The audit
// trail first gets the outcomes that only the old jobs have.
func (s *Sweeper) Garbage() []store.Garbage {
	garbage := s.Home.Garbage(s.Retention)
	var oldJobs []vmjobs.Job
	for _, dir := range s.Jobs.Folder.Expired(s.Home.JobsInMemories()) {
		garbage = append(garbage, store.Garbage{Kind: "old job", Path: dir})
		// A worker that saw its job to the end has recorded that itself.
		if j, err := s.Jobs.Get(filepath.Base(dir)); err == nil && (j.VMID != "" || j.State == api.JobFailed) {
			oldJobs = append(oldJobs, j)
		}
	}
	_ = s.Trail.KeepEndings(oldJobs) // a full disk must not keep its garbage
	return garbage
}

// Sweep settles the applies that were killed, removes the VMs that are overdue, and now and
// then all other garbage too. What fails is left for the next sweep. The notices are for a person,
// since they name host files.
func (s *Sweeper) Sweep(ctx context.Context) (notices []string) {
	recoverCtx, cancel := context.WithTimeout(ctx, clearTimeout)
	notices = workspace.Recover(recoverCtx, s.Home)
	cancel()

	// This comes first, since an heir may have a time to live that it is about to lose.
	s.Home.FinishSuccessions(func(succession store.Succession) bool {
		finishCtx, cancel := context.WithTimeout(ctx, finishTimeout)
		defer cancel()
		return machine.FinishReplacement(finishCtx, s.Home, succession)
	})
	for _, garbage := range s.due() {
		clearCtx, cancel := context.WithTimeout(ctx, clearTimeout)
		_ = garbage.Clear(clearCtx)
		cancel()
	}
	return notices
}

func (s *Sweeper) due() []store.Garbage {
	stamp := s.Home.SweepStamp()
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) <= fullSweepInterval {
		return s.Home.OverdueVMs()
	}
	_ = os.WriteFile(stamp, nil, 0o600)
	return s.Garbage()
}
