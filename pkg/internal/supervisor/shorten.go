package supervisor

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// This file keeps the chains of a running machine short, in the background.
//
// A merge copies frozen layers into a new one in a stage, which needs neither the hypervisor nor
// a lock. Then, between two transitions, the top layer is made to rest on the copy. That one write
// to its header commits the merge. The disk reads the same before and after it, and the top layer
// keeps its name, so no record changes and no crash can do harm.

const longChainWarning = "the disk keeps its long chain"

// merges are those that are under way.
type merges struct {
	running sync.WaitGroup
	// busy has the uppermost layer of each. A later merge takes only layers above these, so a large
	// one does not hold up the small ones. Supervisor.transition guards it.
	busy []layerOfDisk
}

type layerOfDisk struct {
	// index is the disk's place in hypervisor.Spec.Disks.
	index int
	name  string
}

// mergePlanner returns how many of a disk's uppermost frozen overlays to merge, given their sizes.
type mergePlanner func(sizes []int64) int

// luck returns a random number for disk.Budget.
func luck() float64 { return 1 - rand.Float64() }

// shortenChains begins the merges that a capture has made due. The caller is in a transition.
// They go on after that, until ctx ends.
func (s *Supervisor) shortenChains(ctx context.Context) {
	s.beginMerges(ctx, func(sizes []int64) int {
		justFrozen := sizes[0]
		return disk.PlanMerge(sizes, disk.Budget(justFrozen, luck()))
	})
}

// shortenChainsAfterStart is shortenChains for a VM that gets its layers while it is at rest.
func (s *Supervisor) shortenChainsAfterStart() {
	s.beginMerges(s.life, func(sizes []int64) int {
		count := disk.PlanMerge(sizes, disk.Budget(0, luck()))
		// A fork shares all its layers with its source, and a merge would give it a copy of its own.
		if count == 0 || (len(sizes) <= disk.MaxDepth && !s.hasSnapshots()) {
			return 0
		}
		return count
	})
}

func (s *Supervisor) hasSnapshots() bool {
	s.vmMu.Lock()
	defer s.vmMu.Unlock()
	return len(s.vm.Snapshots().Names()) > 0
}

// beginMerges returns at once. The caller holds Supervisor.transition, so no merge can begin after
// finish has waited for them.
func (s *Supervisor) beginMerges(ctx context.Context, plan mergePlanner) {
	if !s.driverInfo.Overlays {
		return
	}
	for _, running := range s.layeredDisks() {
		if !running.durable {
			continue
		}
		s.merges.running.Go(func() {
			err := s.shortenChain(ctx, running.index, plan)
			if err != nil && ctx.Err() == nil {
				s.log.Warn(longChainWarning, zap.Error(err))
			}
		})
	}
}

// shortenChain does one merge from its plan to its commit, if one is due.
func (s *Supervisor) shortenChain(ctx context.Context, index int, plan mergePlanner) error {
	var m *merge
	err := s.withDisk(index, func(running layeredDisk) (err error) {
		m, err = s.beginMerge(running, plan)
		return err
	})
	if m == nil || err != nil {
		return err
	}
	defer s.endMerge(m)

	began := time.Now()
	for round, committed := 1, false; !committed; round++ {
		if err := m.copyPending(ctx); err != nil {
			return err
		}
		err := s.withDisk(index, func(running layeredDisk) (err error) {
			committed, err = s.commitMerge(ctx, running, m, round)
			return err
		})
		if errors.Is(err, errOvertaken) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	s.log.Info("merged layers",
		zap.Int("disk", index),
		zap.Int64("bytes", m.copiedBytes),
		zap.Duration("after", time.Since(began)))
	return nil
}

// withDisk calls use with a disk as it is now, and keeps transitions out meanwhile. Unlike those, it
// does not count as a use of the VM.
func (s *Supervisor) withDisk(index int, use func(layeredDisk) error) error {
	s.transition.Lock()
	defer s.transition.Unlock()
	if err := s.checkAlive(); err != nil {
		return err
	}
	disks := s.layeredDisks()
	return use(disks[slices.IndexFunc(disks, func(d layeredDisk) bool { return d.index == index })])
}

// beginMerge returns nil if no merge is due.
func (s *Supervisor) beginMerge(running layeredDisk, plan mergePlanner) (*merge, error) {
	frozen, err := running.frozenLayers()
	if err != nil {
		return nil, err
	}
	free := 0
	for free < len(frozen)-1 && !slices.Contains(s.merges.busy, layerOfDisk{running.index, frozen[free]}) {
		free++
	}
	sizes, err := disk.StoredSizes(running.dir, frozen[:free])
	if err != nil || free == 0 {
		return nil, err
	}
	count := plan(sizes)
	if count == 0 {
		return nil, nil
	}
	stage, err := s.home.Stage()
	if err != nil {
		return nil, err
	}
	m := &merge{stage: stage, first: layerOfDisk{running.index, frozen[0]}}
	if err := m.take(running.dir, frozen[:count], frozen[count]); err != nil {
		stage.Discard()
		return nil, err
	}
	s.merges.busy = append(s.merges.busy, m.first)
	return m, nil
}

func (s *Supervisor) endMerge(m *merge) {
	// The stage may have the last links to the old layers, so this can take a while.
	m.stage.Discard()
	s.transition.Lock()
	defer s.transition.Unlock()
	s.merges.busy = slices.DeleteFunc(s.merges.busy, func(layer layerOfDisk) bool { return layer == m.first })
}

// commitMerge puts the disk on the merged layers. Any that were frozen meanwhile rest on the old
// ones, so they have to be copied too. It returns false if that is left to another round.
func (s *Supervisor) commitMerge(ctx context.Context, running layeredDisk, m *merge, round int) (bool, error) {
	const (
		// briefCopy is how much may be copied while a transition waits.
		briefCopy = 16 << 20
		// In the lastRound any amount may, or a guest that writes quickly would never be caught up with.
		lastRound = 4
	)
	frozen, err := running.frozenLayers()
	if err != nil {
		return false, err
	}
	if err := m.takeNewer(running.dir, frozen); err != nil {
		return false, err
	}
	if m.pendingBytes > briefCopy && round < lastRound {
		return false, nil
	}
	if err := m.copyPending(ctx); err != nil {
		return false, err
	}
	// A command that a frozen hypervisor leaves unanswered would end the VM.
	if err := s.checkHypervisor(); err != nil {
		return false, err
	}
	base, err := m.linkInto(running.dir)
	if err != nil {
		return false, err
	}
	if err := s.machine.(hypervisor.Redirector).Rebase(ctx, running.index, base); err != nil {
		return false, err
	}
	// Until the new header is on the host's storage, a power cut needs the old layers.
	if err := hostfs.Sync(running.path()); err != nil {
		return false, err
	}
	if s.record().Role == store.Kept {
		s.tidy()
	}
	s.tidyVolumes()
	return true, nil
}
