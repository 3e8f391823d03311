package build

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// mostLayersOfBuilder is how many layers one builder adds, since each slows the reads of the next step.
	mostLayersOfBuilder = 32
	// releaseTimeout is how long a builder has to write out its cache mounts.
	releaseTimeout = 20 * time.Second
)

// builder is a running VM that carries out steps. It ends with this process at the latest.
type builder struct {
	*warm.Scratch
	// at is the state that its stage has.
	at state
	// disks begin with the stage.
	disks []*attachedDisk
	// layers counts those that it has frozen.
	layers int
	// received has the roots of the files of the context that it has.
	received map[string]bool
	// wasRefused says that its network has refused a connection. The log may not repeat that.
	wasRefused bool
}

// startBuilder replaces the builder with one for a step, and for those after it.
func (b *build) startBuilder(ctx context.Context, at position) error {
	b.stopBuilder()
	helper, err := b.builderBlueprint(at.stage)
	if err != nil {
		return err
	}
	system, err := b.Blueprints.Open(ctx, helper.Source)
	if err != nil {
		return err
	}
	defer system.Close()
	record, err := b.Blueprints.Record(helper, system)
	if err != nil {
		return err
	}
	record.Role = store.Helper

	disks, err := b.makeDisks(ctx, record.Config.Hardware, at)
	if err != nil {
		return err
	}
	blank := record
	record.Attached, blank.Attached, err = b.padDisks(disks)
	if err != nil {
		return err
	}
	scratch, err := b.Warm.Helper(ctx, system, record, blank)
	if err != nil {
		return err
	}
	b.builder = &builder{Scratch: scratch, at: at.before, disks: disks, received: map[string]bool{}}
	for _, notice := range scratch.Notices {
		b.notify(notice)
	}
	uses := make([]wire.StageDisk, len(disks))
	for i, attached := range disks {
		attached.root = wire.DiskRoot(i)
		uses[i] = attached.StageDisk
	}
	return scratch.Explain(scratch.MountStage(ctx, uses))
}

// builderBlueprint describes a VM of the default image. It is emulated only if it has to run the
// programs of another architecture.
func (b *build) builderBlueprint(stage *dockerfile.Stage) (blueprint.Blueprint, error) {
	arch := vm.HostArch
	runs := func(step dockerfile.Step) bool { return step.Run != nil }
	if slices.ContainsFunc(stage.Steps, runs) && !b.Machine.Extras.Rosetta {
		arch = stage.Arch
	}
	source, err := b.Blueprints.DefaultSource(arch)
	adjust := func(config *vm.Config) error {
		config.CPUs = b.Machine.CPUs
		config.MemoryMB = b.Machine.MemoryMB
		config.DiskMB = max(config.DiskMB, b.Machine.DiskMB) // for the bind mounts of the context
		config.Extras = b.Machine.Extras
		config.Network = b.Machine.Network
		return nil
	}
	return blueprint.Blueprint{Source: source, Adjust: adjust, Owner: b.Owner}, err
}

func (b *build) makeDisks(ctx context.Context, helper vm.Hardware, at position) ([]*attachedDisk, error) {
	stage, err := b.copyState(ctx, helper, at.before, wire.AsStage, int64(b.Machine.DiskMB)<<20)
	if err != nil {
		return nil, err
	}
	disks := []*attachedDisk{&stage}
	for _, need := range needsOfFirst(at.stage.Steps[at.index:]) {
		made, err := b.makeDisk(ctx, helper, need)
		if err != nil {
			return nil, err
		}
		disks = append(disks, &made)
	}
	return disks, nil
}

// stopBuilder ends the builder, if there is one. Its cache mounts go back into the cache, also
// after a step that failed or was cancelled, if the guest can still write them out.
func (b *build) stopBuilder() {
	running := b.builder
	if running == nil {
		return
	}
	b.builder = nil
	caches := slices.DeleteFunc(slices.Clone(running.disks), func(attached *attachedDisk) bool {
		return attached.Use != wire.AsCache || attached.needsSeed
	})
	if len(caches) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
		defer cancel()
		if err := running.ReleaseCaches(ctx); err != nil {
			zap.L().Warn("the cache mounts of a build are dropped", zap.Error(err))
			caches = nil
		}
	}
	if err := running.Close(); err != nil {
		zap.L().Warn("a builder is left for its supervisor to destroy", zap.Error(err))
		return
	}
	for _, cache := range caches {
		b.cacheGrew = true
		if err := b.cache.PutMount(string(cache.cacheKey), cache.path); err != nil {
			zap.L().Warn("a cache mount was not kept", zap.Error(err))
		}
	}
}

// diskFor returns nil if the builder lacks the disk.
func (r *builder) diskFor(need diskNeed) *attachedDisk {
	for _, attached := range r.disks[1:] {
		if attached.need == need {
			return attached
		}
	}
	return nil
}

// rootOf is for a disk that the builder has.
func (r *builder) rootOf(need diskNeed) string { return r.diskFor(need).root }

func (r *builder) hasDisksFor(step dockerfile.Step) bool {
	isMissing := func(need diskNeed) bool { return r.diskFor(need) == nil }
	return !slices.ContainsFunc(withNeedsOf(nil, step), isMissing)
}

// freeze returns the stage as it is now, which the builder goes on from.
func (r *builder) freeze(ctx context.Context) (state, error) {
	var name string
	err := r.WhileStageFrozen(ctx, func() (err error) {
		name, err = r.Supervisor.FreezeAttached(ctx)
		return err
	})
	if err != nil {
		return state{}, err
	}
	r.layers++
	r.at = state{id: name, disk: name, origin: r.at.origin}
	return r.at, nil
}
