package warm

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	// looseSpareTimeout is how long a spare of the CLI waits for the next run.
	looseSpareTimeout = 10 * time.Minute
	// looseKeyPrefix tells such a spare from those that a process holds.
	looseKeyPrefix = "loose-"
)

// looseSpares serve the CLI, whose process is gone between runs. Nobody holds
// them, so the first front to ask gets one, and they end by themselves.
type looseSpares struct{ home store.Home }

// list returns them, the oldest first.
func (l looseSpares) list() []*store.VM {
	var spares []*store.VM
	for _, v := range l.home.Scratch() {
		if v.Role == store.Spare && strings.HasPrefix(v.SpareKey, looseKeyPrefix) && v.Status.State.Live() {
			spares = append(spares, v)
		}
	}
	slices.SortFunc(spares, func(a, b *store.VM) int { return a.Created.Compare(b.Created) })
	return spares
}

func (l looseSpares) take(ctx context.Context, key string) *machine.Guest {
	for _, v := range l.list() {
		if v.SpareKey != looseKeyPrefix+key {
			continue
		}
		if guest := tryHold(ctx, v); guest != nil {
			return guest
		}
	}
	return nil
}

// tryHold returns nil if the spare has ended, or another front was quicker.
func tryHold(ctx context.Context, v *store.VM) *machine.Guest {
	supervisor, err := machine.Attach(v)
	if err != nil {
		return nil
	}
	if err := supervisor.Hold(ctx); err != nil {
		_ = supervisor.Close()
		return nil
	}
	return machine.NewGuest(v, supervisor)
}

func (l looseSpares) refill(s *Service, base machine.Base, record store.Record) {
	ctx := context.Background()
	lock, err := hostfs.Lock(ctx, l.home.SparesLock())
	if err != nil {
		return
	}
	defer lock.Close()
	record.Role = store.Spare
	record.SpareKey = looseKeyPrefix + record.SpareKey
	spares := l.list()
	if slices.ContainsFunc(spares, func(v *store.VM) bool { return v.SpareKey == record.SpareKey }) {
		return
	}
	destroyLoose(ctx, toEvict(spares, record.Config.MemoryMB, s.SpareLimits))
	guest, err := s.VMs.Launch(ctx, base, record, control.Launch{WarmUp: true, HolderTimeout: looseSpareTimeout})
	if err != nil {
		return
	}
	_ = guest.Close()
}

// destroyLoose passes over a spare that a run has just taken.
func destroyLoose(ctx context.Context, spares []*store.VM) {
	for _, v := range spares {
		if guest := tryHold(ctx, v); guest != nil {
			_ = guest.Destroy()
		}
	}
}
