package warm

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// sparePool keeps spares. A spare is the next run's VM, forked ahead of time and warmed by
// one command. There is one for each of the sources last used.
type sparePool interface {
	// take returns the spare for key, held by this process, or nil.
	take(ctx context.Context, key string) *machine.Guest
	// refill begins a spare for record.SpareKey, and does not wait for its boot.
	refill(s *Service, base machine.Base, record store.Record)
}

// poolFor returns the pool that may have a spare for a run, or nil if it gets none.
func (s *Service) poolFor(base machine.Base, record store.Record) sparePool {
	switch {
	case record.Config.System().NeedsSlot:
		return nil // a spare would take one of the host's few slots
	case len(record.Attached) > 0:
		return nil // the next helper has other disks
	case len(record.Config.Services) > 0:
		return nil // they would run for as long as the spare waits
	case base.Stage != nil:
		return nil // a private copy is gone before it could serve again
	case !base.CanFork(record.Config):
		return nil
	case s.SpareLimits.Max == 0, record.Config.MemoryMB > s.SpareLimits.MemoryMB:
		return nil
	case s.Spares != nil:
		return s.Spares
	case s.SpareLimits.CLI:
		return looseSpares{s.Home}
	}
	return nil
}

// spareInputs is all that a spare was started with.
type spareInputs struct {
	Memory       string
	Owner        string
	Source       string
	Config       vm.Config
	Proxies      []string
	Placeholders []string
	Transport    config.Transport
	Trust        string
}

// spareKey is the same for a run and for a spare that it can take.
func (s *Service) spareKey(base machine.Base, record store.Record) string {
	var placeholders []string
	for _, name := range record.Config.Network.Secrets {
		placeholders = append(placeholders, secret.NewStore(s.Home).Placeholder(name))
	}
	return store.DigestName(spareInputs{
		Memory:       base.Bundle.Memory.State,
		Owner:        record.Owner,
		Source:       record.Source,
		Config:       record.Config,
		Proxies:      s.Spawner.ProxyEnv(),
		Placeholders: placeholders,
		Transport:    s.Spawner.Transport,
		Trust:        s.trustKey(),
	})
}

// takeSpare returns a ready spare that is now the VM of a run, or nil.
func takeSpare(ctx context.Context, pool sparePool, key string) *machine.Guest {
	guest := pool.take(ctx, key)
	if guest == nil {
		return nil
	}
	if err := guest.AwaitReady(ctx); err != nil {
		return nil
	}
	err := guest.VM.Update(func(r *store.Record) {
		r.Role = store.Run
		r.SpareKey = ""
	})
	if err != nil {
		_ = guest.Destroy()
		return nil
	}
	return guest
}

// toEvict returns the oldest spares, which must go to make room for a new one of memoryMB.
func toEvict(oldestFirst []*store.VM, memoryMB int, limits config.Spares) []*store.VM {
	count := 1
	for i, v := range slices.Backward(oldestFirst) {
		count++
		memoryMB += v.Config.MemoryMB
		if count > limits.Max || memoryMB > limits.MemoryMB {
			return oldestFirst[:i+1]
		}
	}
	return nil
}
