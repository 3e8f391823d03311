package machine

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A spare is the next run's VM, forked ahead of time and warmed by one command.
// There is one for each of the sources last used.
type spareKeeper interface {
	// take returns the spare for key, held by this process, or nil.
	take(ctx context.Context, key string) *Guest
	// refill begins a spare for record.SpareKey, and does not wait for its boot.
	refill(h *Host, o origin, record store.Record)
}

func (h *Host) spareKeeper(o origin, record store.Record) spareKeeper {
	limits := h.Settings.Spares
	switch {
	// A macOS spare would take one of a Mac's two slots, and a staged origin is
	// gone before it could serve again.
	case record.Config.OS == api.MacOS, o.stage != nil, !o.forkable(record.Config),
		limits.Max == 0, record.Config.MemoryMB > limits.MemoryMB:
		return nil
	case h.Spares != nil:
		return h.Spares
	case limits.CLI:
		return looseSpares{h.Home}
	}
	return nil
}

// spareKey stands for all that a spare was started with.
func (h *Host) spareKey(o origin, record store.Record) string {
	var placeholders []string
	for _, name := range record.Config.Network.Secrets {
		placeholders = append(placeholders, secret.NewStore(h.Home).Placeholder(name))
	}
	return digestOf(struct {
		Memory, Owner, Source string
		Config                vm.Config
		Proxies, Placeholders []string
		Transport             config.Transport
	}{o.bundle.Memory.State, record.Owner, record.Source, record.Config, h.proxyEnv(), placeholders, h.Settings.Transport})
}

// takeSpare returns a ready spare, made over to a run, or nil.
func takeSpare(ctx context.Context, keeper spareKeeper, key string) *Guest {
	guest := keeper.take(ctx, key)
	if guest == nil || guest.awaitReady(ctx) != nil {
		return nil
	}
	if guest.VM.Update(func(r *store.Record) { r.Role, r.SpareKey = store.Run, "" }) != nil {
		_ = guest.destroy()
		return nil
	}
	return guest
}

// surplus returns how many of the oldest spares must go to make room for one
// of memoryMB.
func surplus(oldestFirst []*store.VM, memoryMB int, limits config.Spares) int {
	for i, v := range slices.Backward(oldestFirst) {
		if memoryMB += v.Config.MemoryMB; memoryMB > limits.MemoryMB || len(oldestFirst)-i >= limits.Max {
			return i + 1
		}
	}
	return 0
}

// Spares are held by a long-lived process, and end with it however it ends. The
// zero value is ready, and a nil one holds nothing.
type Spares struct {
	mu     sync.Mutex
	held   []heldSpare // oldest first
	closed bool
}

type heldSpare struct {
	*Guest
	// origin is the folder of the template or snapshot that it is a fork of.
	origin string
}

func (s *Spares) take(_ context.Context, key string) *Guest {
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

func (s *Spares) refill(h *Host, o origin, record store.Record) {
	go func() {
		defer panics.Log()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.closed || s.index(record.SpareKey) >= 0 {
			return
		}
		var vms []*store.VM
		for _, spare := range s.held {
			vms = append(vms, spare.VM)
		}
		evicted := vms[:surplus(vms, record.Config.MemoryMB, h.Settings.Spares)]
		s.drop(func(spare heldSpare) bool { return slices.Contains(evicted, spare.VM) })

		record.Role = store.Spare
		if guest, err := h.launchHeld(context.Background(), o, record, control.Launch{WarmUp: true}); err == nil {
			s.held = append(s.held, heldSpare{guest, o.dir})
		}
	}()
}

// drop lets go of some spares, and their supervisors destroy them.
func (s *Spares) drop(unwanted func(heldSpare) bool) {
	s.held = slices.DeleteFunc(s.held, func(spare heldSpare) bool {
		if !unwanted(spare) {
			return false
		}
		_ = spare.Close()
		return true
	})
}

// dropOrphans lets go of the spares whose source has been deleted.
func (s *Spares) dropOrphans() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(func(spare heldSpare) bool {
		_, err := os.Stat(spare.origin)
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

// looseSpareLife is how long a spare of the CLI waits for the next run.
const looseSpareLife = 10 * time.Minute

// looseSpares serve the CLI, whose process is gone between runs. Nobody holds
// them, so the first front to ask gets one, and they end by themselves.
type looseSpares struct{ home store.Home }

// The key is marked, so that a holder's own spares are never counted here.
const looseMark = "loose-"

func (l looseSpares) list() []*store.VM {
	spares := slices.DeleteFunc(l.home.Scratch(), func(v *store.VM) bool {
		return v.Role != store.Spare || !strings.HasPrefix(v.SpareKey, looseMark) || !v.Status.State.Live()
	})
	slices.SortFunc(spares, func(a, b *store.VM) int { return a.Created.Compare(b.Created) })
	return spares
}

func (l looseSpares) take(ctx context.Context, key string) *Guest {
	for _, v := range l.list() {
		if v.SpareKey != looseMark+key {
			continue
		}
		if guest := hold(ctx, v); guest != nil {
			return guest
		}
	}
	return nil
}

// hold returns nil if the spare has ended, or another front was quicker.
func hold(ctx context.Context, v *store.VM) *Guest {
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return nil
	}
	if supervisor.Hold(ctx) != nil {
		_ = supervisor.Close()
		return nil
	}
	return newGuest(v, supervisor)
}

func (l looseSpares) refill(h *Host, o origin, record store.Record) {
	ctx := context.Background()
	lock, err := hostfs.Lock(ctx, l.home.SparesLock())
	if err != nil {
		return
	}
	defer lock.Close()
	record.Role, record.SpareKey = store.Spare, looseMark+record.SpareKey
	spares := l.list()
	if slices.ContainsFunc(spares, func(v *store.VM) bool { return v.SpareKey == record.SpareKey }) {
		return
	}
	dropLoose(ctx, spares[:surplus(spares, record.Config.MemoryMB, h.Settings.Spares)])
	if guest, err := h.launch(ctx, o, record, control.Launch{WarmUp: true, Unheld: looseSpareLife}); err == nil {
		_ = guest.Close()
	}
}

func dropLoose(ctx context.Context, spares []*store.VM) {
	for _, v := range spares {
		if guest := hold(ctx, v); guest != nil {
			_ = guest.destroy()
		}
	}
}

// DropCaches ends the CLI's spares and removes every template. Runs make them again.
func (h *Host) DropCaches(ctx context.Context) {
	dropLoose(ctx, looseSpares{h.Home}.list())
	for _, name := range h.Home.Templates().Names() {
		_ = h.Home.Templates().Remove(ctx, name)
	}
	h.Spares.dropOrphans()
}
