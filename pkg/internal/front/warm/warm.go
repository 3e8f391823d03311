// Package warm makes the throw-away VM of a run, by the fastest way there is:
//
//   - a spare, which is a VM that was started for this source after its last run;
//   - a fork of the source's own saved memory;
//   - a fork of a template, which is the source's memory as saved just after one boot;
//   - a boot.
package warm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/prep"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service makes the VMs of runs in one home.
type Service struct {
	Home       store.Home
	Spawner    *spawn.Service
	VMs        *machine.Service
	Blueprints *blueprint.Service
	Prep       *prep.Service
	// Spares is nil unless this process lives long enough to hold spare VMs.
	Spares      *Spares
	SpareLimits config.Spares
	// TemplateCacheMB is the disk space that templates may take.
	TemplateCacheMB int
	// Trust has the authorities that a supervisor gives its guest.
	Trust config.TrustFiles
}

// Scratch is a ready VM that is destroyed by Close, or by the end of this process.
type Scratch struct {
	*machine.Guest
	Warmth  api.Warmth
	Notices []string

	// startNextSpare is nil if the next run gets no spare.
	startNextSpare func()
	isDestroyed    bool
}

// syncTimeout is how long a run's guest gets to write out its volumes.
const syncTimeout = 2 * time.Minute

// LostWrites writes out the named volumes, and reports whether one has failed to store something.
// A program does not notice that, unless it syncs. A guest that does not answer is left to ShutDown.
func (s *Scratch) LostWrites(ctx context.Context) bool {
	if !s.VM.Config.WritesVolumes() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	return errdefs.Is(s.SyncVolumes(ctx), api.CodeNoSpace)
}

// ShutDown has a VM that writes named volumes end its programs and unmount those, so that
// the next VM finds them clean. Only Close may follow.
func (s *Scratch) ShutDown() error {
	if !s.VM.Config.WritesVolumes() {
		return nil
	}
	if err := s.VM.Reload(); err != nil {
		return nil //nolint:nilerr // another call has stopped it, and its command has failed for that
	}
	// One that Rescue has paused has flushed its caches, and may not run again.
	if s.VM.Status.State != api.StateRunning {
		return nil
	}
	forced, err := s.Supervisor.Stop(context.Background(), false)
	if err != nil {
		return err
	}
	s.isDestroyed = true
	if forced {
		return errors.New("the guest did not shut down in time")
	}
	return nil
}

// ForgoSpare keeps Close from starting a spare for the next run.
func (s *Scratch) ForgoSpare() { s.startNextSpare = nil }

// Close destroys the VM.
func (s *Scratch) Close() error {
	if s.isDestroyed {
		_ = s.Supervisor.Close()
		return nil
	}
	err := s.Destroy()
	if s.startNextSpare != nil {
		s.startNextSpare()
	}
	return err
}

// Scratch returns a fresh VM for one run. With cold it boots, although there is a faster way.
func (s *Service) Scratch(ctx context.Context, b blueprint.Blueprint, cold bool) (*Scratch, error) {
	source, record, err := s.open(ctx, b, cold)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	scratch, err := s.launch(ctx, b, source, record, cold)
	source.Stage.PurgeIfFailed(err)
	return scratch, err
}

// open returns the source of a run, which the caller closes, and the record of its VM.
func (s *Service) open(
	ctx context.Context, b blueprint.Blueprint, cold bool,
) (machine.Base, store.Record, error) {
	source, err := s.Prep.OpenAdopted(ctx, b)
	if err != nil {
		return machine.Base{}, store.Record{}, err
	}
	record, err := s.Blueprints.Record(b, source)
	if err == nil && !record.Config.Agent {
		err = errdefs.New(api.CodeAgentUnreachable, "%s has no agent, so it cannot run commands", b.Source.Name).
			WithHint("Install one with `mirage prep` (vm_prep).")
	}
	if err != nil {
		source.Close()
		return machine.Base{}, store.Record{}, err
	}
	record.Role = store.Run
	// A run starts no service. Those that run in the memory that it forks carry on.
	if cold || !forksSource(source, record.Config) {
		record.Config.Services = nil
	}
	return source, record, nil
}

// forksSource reports whether launch carries on from the source's own memory. That memory has
// the volumes that a template lacks.
func forksSource(source machine.Base, config vm.Config) bool {
	return source.CanFork(config) && (len(config.Volumes) > 0 || !mustBoot(config))
}

// mustBoot reports whether a VM cannot start from a template.
func mustBoot(config vm.Config) bool {
	hasOwnDevices := len(config.Volumes) > 0 || (config.System().MountsAreDevices && len(config.Mounts) > 0)
	return hasOwnDevices || config.Network.Mode == api.NetBridged
}

func (s *Service) launch(
	ctx context.Context, b blueprint.Blueprint, source machine.Base, record store.Record, cold bool,
) (*Scratch, error) {
	switch {
	case cold, record.Config.Network.Mode == api.NetBridged:
		return s.start(ctx, source.WithoutMemory(), record, nil)
	case len(record.Config.Volumes) > 0 && source.CanFork(record.Config):
		return s.start(ctx, source, record, adviseSnapshot(b.Source.VM, source))
	case len(record.Config.Volumes) > 0:
		why := notice.Remark("Booted cold, because a volume is a disk, which a guest gets at boot.")
		return s.start(ctx, source.WithoutMemory(), record, []string{why})
	case mustBoot(record.Config):
		system := record.Config.System()
		why := notice.Remark("Booted cold, because a " + system.Name + " guest gets its mounts at boot.")
		return s.start(ctx, source.WithoutMemory(), record, []string{why})
	case source.CanFork(record.Config):
		return s.start(ctx, source, record, adviseSnapshot(b.Source.VM, source))
	}
	return s.startFromTemplate(ctx, source, record)
}

// startFromTemplate falls back to a boot if no template can be saved.
func (s *Service) startFromTemplate(ctx context.Context, source machine.Base, record store.Record) (*Scratch, error) {
	var notices []string
	if source.Bundle.Memory != nil {
		notices = append(notices, machine.CannotForkNotice)
	}
	base, ofTemplate, err := s.templateOrSource(ctx, source, record)
	if err != nil {
		return nil, err
	}
	if base.IsTemplate && source.Bundle.Files.Unsynced {
		notices = append(notices, vm.UnsyncedBootNotice)
	}
	return s.start(ctx, base, record, append(notices, ofTemplate...))
}

// templateOrSource returns the source's template, or else the source's disk and why that must boot.
func (s *Service) templateOrSource(
	ctx context.Context, source machine.Base, record store.Record,
) (_ machine.Base, notices []string, _ error) {
	source = source.WithoutMemory()
	template, err := s.template(ctx, source, record)
	if unsaved, ok := errors.AsType[*saveError](err); ok {
		return source, []string{"Booted cold, because no warm template could be saved: " + unsaved.Error() + "."}, nil
	}
	return template, nil, err
}

// ForKeptVM returns what a VM that lasts is made from, so that its first start needs no boot.
// That is the source itself where no template can serve.
func (s *Service) ForKeptVM(
	ctx context.Context, source machine.Base, record store.Record,
) (_ machine.Base, notices []string, _ error) {
	if !record.Config.Agent || mustBoot(record.Config) || !record.Config.System().ForksRunTogether {
		return source, []string{notice.Remark("It boots cold, because no template can serve such a guest.")}, nil
	}
	// The guest gets these when it is restored. Without them, all VMs and runs of a source share
	// one template, which holds nobody's variables.
	record.Config.Process = source.Bundle.Config.Process
	record.Config.Original = source.Bundle.Config.Original
	record.Config.Services = nil
	record.Role = store.Run
	record.Lifetime = store.Lifetime{}
	record.Checkpoints = store.Checkpoints{}
	return s.templateOrSource(ctx, source, record)
}

// adviseSnapshot returns a remark if a run has had to save much of a live VM's memory.
// copied is the source of the run, and v its VM if it has one.
func adviseSnapshot(v *store.VM, copied machine.Base) []string {
	const noticeableBytes = 256 << 20
	if copied.Stage == nil || !v.Status.State.Live() {
		return nil
	}
	// Pages are not counted, since the next run saves only those that have changed.
	saved := copied.Bundle.Memory.StateSize
	if saved < noticeableBytes {
		return nil
	}
	advice := fmt.Sprintf("Each run of %[1]s first copies its %[2]s of memory. "+
		"To do that once, use `mirage snapshot %[1]s ready` (vm_snapshot) and run %[1]s@ready.",
		v.Name, vm.FormatBytes(saved))
	return []string{notice.Remark(advice)}
}

// start takes a spare of base if there is one, and otherwise launches a VM from base.
func (s *Service) start(
	ctx context.Context, base machine.Base, record store.Record, notices []string,
) (_ *Scratch, err error) {
	scratch := &Scratch{Warmth: api.FromSpare}
	if pool := s.poolFor(base, record); pool != nil {
		record.SpareKey = s.spareKey(base, record)
		scratch.Guest = takeSpare(ctx, pool, record.SpareKey)
		scratch.startNextSpare = func() { pool.refill(s, base, record) }
	}
	if scratch.Guest == nil {
		scratch.Warmth = api.Warm
		scratch.Guest, err = s.VMs.LaunchReady(ctx, base, record, control.Launch{})
		if err != nil {
			return nil, err
		}
	} else {
		// An earlier call made the spare, perhaps in another folder. Its owner is the same.
		_ = s.Home.NoteMaker(scratch.VM.Dir)
	}
	status := scratch.VM.Status
	scratch.Notices = append(notices, status.Notices...)
	if status.Restored {
		return scratch, nil
	}
	scratch.Warmth = api.Cold
	scratch.startNextSpare = nil
	if base.IsTemplate && !status.MemoryStillGood {
		// The template could not be restored, so let the next run make a new one.
		_ = s.Home.Templates().Remove(ctx, filepath.Base(base.Dir))
	}
	return scratch, nil
}

// DropCaches ends the CLI's spares and removes every template. Runs make them again.
func (s *Service) DropCaches(ctx context.Context) {
	destroyLoose(ctx, looseSpares{s.Home}.list())
	for _, name := range s.Home.Templates().Names() {
		_ = s.Home.Templates().Remove(ctx, name)
	}
	s.Spares.DropOrphans()
}
