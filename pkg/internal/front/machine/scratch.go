package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// holdTime is how long a scratch VM waits for the front that spawned it.
const holdTime = 10 * time.Second

// Scratch is a ready VM that is destroyed by Close, or by the end of this process.
type Scratch struct {
	*Guest
	Warmth  api.Warmth
	Notices []string

	refill func()
}

// Close destroys the VM.
func (s *Scratch) Close() error {
	err := s.destroy()
	if s.refill != nil {
		s.refill()
	}
	return err
}

func (g *Guest) destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	brief, cancelBrief := context.WithTimeout(ctx, powerCutTimeout)
	defer cancelBrief()
	_, err := g.Supervisor.Stop(brief, true)
	_ = g.Supervisor.Close()
	if err == nil {
		return nil
	}
	if err := kill(ctx, g.VM); err != nil {
		return err
	}
	if claim, err := g.VM.Claim(ctx); err == nil {
		defer claim.Close()
		return g.VM.Destroy(ctx)
	}
	return nil // Sweep finds whatever is left
}

// Scratch returns a fresh VM by the fastest way there is, unless cold is set: a
// spare, a fork of the source's own memory or of its template, or a boot.
func (h *Host) Scratch(ctx context.Context, b Blueprint, cold bool) (*Scratch, error) {
	o, err := h.openForCommands(ctx, b)
	if err != nil {
		return nil, err
	}
	defer o.close()
	record, err := h.recordFor(b, o)
	if err != nil {
		return nil, err
	}
	if !record.Config.Agent {
		return nil, errdefs.New(api.CodeAgentUnreachable, "%s has no agent, so it cannot run commands", b.Source.Name).
			WithHint("Install one with `mirage prep` (vm_prep).")
	}
	record.Role = store.Run

	var notices []string
	switch {
	case cold, record.Config.Network.Mode == api.NetBridged:
		o = o.cold()
	case record.Config.OS == api.MacOS && len(record.Config.Mounts) > 0:
		o, notices = o.cold(), append(notices, notice.Remark("Booted cold, because a macOS guest gets its mounts at boot."))
	case o.forkable(record.Config):
		notices = adviseSnapshot(b.Source, o)
	default:
		if o.bundle.Memory != nil {
			notices = append(notices, otherHardware)
		}
		template, err := h.template(ctx, o.cold(), record)
		if unsaved, ok := errors.AsType[*saveError](err); ok {
			notices = append(notices, "Booted cold, because no warm template could be saved: "+unsaved.Error()+".")
			o = o.cold()
		} else if err != nil {
			return nil, err
		} else {
			if o.bundle.Files.Unsynced {
				notices = append(notices, vm.UnsyncedBootNotice)
			}
			return h.startScratch(ctx, template, record, notices)
		}
	}
	return h.startScratch(ctx, o, record, notices)
}

// adviseSnapshot speaks up when a run has had to save much of a live VM's memory.
func adviseSnapshot(source Source, o origin) []string {
	const noticeable = 256 << 20
	if o.stage == nil || !source.VM.Status.State.Live() {
		return nil
	}
	var meter hostfs.Meter
	saved := meter.Add(o.stage.Path(cmp.Or(o.bundle.Memory.RAM, o.bundle.Memory.State)))
	if saved < noticeable {
		return nil
	}
	return []string{notice.Remark(fmt.Sprintf("Each run of %[1]s first copies its %[2]s of memory. To do that once, use `mirage snapshot %[1]s ready` (vm_snapshot) and run %[1]s@ready.",
		source.VM.Name, vm.FormatBytes(saved)))}
}

func (h *Host) startScratch(ctx context.Context, o origin, record store.Record, notices []string) (*Scratch, error) {
	scratch := &Scratch{Warmth: api.FromSpare}
	if keeper := h.spareKeeper(o, record); keeper != nil {
		record.SpareKey = h.spareKey(o, record)
		scratch.Guest = takeSpare(ctx, keeper, record.SpareKey)
		scratch.refill = func() { keeper.refill(h, o, record) }
	}
	if scratch.Guest == nil {
		guest, err := h.launchHeld(ctx, o, record, control.Launch{})
		if err != nil {
			return nil, err
		}
		if err := guest.awaitReady(ctx); err != nil {
			return nil, err
		}
		scratch.Guest, scratch.Warmth = guest, api.Warm
	}
	status := scratch.VM.Status
	scratch.Notices = append(notices, status.Notices...)
	if !status.Restored {
		scratch.Warmth, scratch.refill = api.Cold, nil
		if !status.MemoryStillGood {
			h.dropIfTemplate(ctx, o)
		}
	}
	return scratch, nil
}

// launch makes a scratch VM and has a supervisor begin to start it.
func (h *Host) launch(ctx context.Context, o origin, record store.Record, launch control.Launch) (*Guest, error) {
	v, claim, err := h.instantiate(ctx, o, record)
	if err != nil {
		return nil, err
	}
	defer claim.Close()
	launch.FromTemplate = h.isTemplate(o)
	supervisor, err := h.spawn(ctx, v, claim, launch)
	if err != nil {
		return nil, errors.Join(err, v.Destroy(ctx))
	}
	return newGuest(v, supervisor), nil
}

// launchHeld is launch for a VM that must not outlive this process.
func (h *Host) launchHeld(ctx context.Context, o origin, record store.Record, launch control.Launch) (*Guest, error) {
	launch.Unheld = holdTime
	guest, err := h.launch(ctx, o, record, launch)
	if err != nil {
		return nil, err
	}
	if err := guest.Supervisor.Hold(ctx); err != nil {
		return nil, errors.Join(err, guest.destroy())
	}
	return guest, nil
}

// awaitReady destroys a scratch VM that does not become ready.
func (g *Guest) awaitReady(ctx context.Context) error {
	err := g.Explain(g.Supervisor.Ready(ctx))
	if err == nil {
		err = g.VM.Reload()
	}
	if err != nil {
		_ = g.destroy()
	}
	return err
}
