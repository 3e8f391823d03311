package warm

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Spares are held by a long-lived process, and end with it however it ends. The
// zero value is ready, and a nil one holds nothing.
type Spares struct {
	mu     sync.Mutex
	held   []heldSpare // oldest first
	closed bool
}

type heldSpare struct {
	*machine.Guest
	// baseDir is the folder of the template or snapshot that it is a fork of.
	baseDir string
}

func (s *Spares) take(_ context.Context, key string) *machine.Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.index(key)
	if i < 0 {
		return nil
	}
	guest := s.held[i].Guest
	s.held = slices.Delete(s.held, i, i+1)
	return guest
}

func (s *Spares) index(key string) int {
	return slices.IndexFunc(s.held, func(spare heldSpare) bool { return spare.VM.SpareKey == key })
}

func (s *Spares) refill(service *Service, base machine.Base, record store.Record) {
	go func() {
		defer panics.Log()
		s.add(service, base, record)
	}()
}

// add launches a spare, unless there is one for its key. If that fails, the next run has none.
func (s *Spares) add(service *Service, base machine.Base, record store.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.index(record.SpareKey) >= 0 {
		return
	}
	var vms []*store.VM
	for _, spare := range s.held {
		vms = append(vms, spare.VM)
	}
	evicted := toEvict(vms, record.Config.MemoryMB, service.SpareLimits)
	s.drop(func(spare heldSpare) bool { return slices.Contains(evicted, spare.VM) })

	record.Role = store.Spare
	guest, err := service.VMs.LaunchHeld(context.Background(), base, record, control.Launch{WarmUp: true})
	if err != nil {
		return
	}
	s.held = append(s.held, heldSpare{Guest: guest, baseDir: base.Dir})
}

// drop lets go of some spares, and their supervisors destroy them. The caller holds mu.
func (s *Spares) drop(unwanted func(heldSpare) bool) {
	s.held = slices.DeleteFunc(s.held, func(spare heldSpare) bool {
		if !unwanted(spare) {
			return false
		}
		_ = spare.Close()
		return true
	})
}

// DropOrphans lets go of the spares whose source has been deleted.
func (s *Spares) DropOrphans() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(func(spare heldSpare) bool {
		_, err := os.Stat(spare.baseDir)
		return err != nil
	})
}

// Close lets go of every spare, and starts no more.
func (s *Spares) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.drop(func(heldSpare) bool { return true })
}
