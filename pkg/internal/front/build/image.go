package build

import (
	"context"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// addImages gives the target stage each of its names.
func (b *build) addImages(ctx context.Context, stage *dockerfile.Stage) error {
	final := b.stages[stage]
	config, err := oci.WithInit(stage.Steps[len(stage.Steps)-1].Config)
	if err != nil {
		return err
	}
	// Cached steps may have left a smaller disk than was asked for. It grows when a VM boots.
	config.DiskMB = b.Machine.DiskMB
	image := store.Frozen{Origin: b.Origin, Build: &vm.Build{
		Base:    final.origin.build.Base,
		History: slices.Concat(final.origin.build.History, historyOf(stage)),
	}}
	image.Config = config
	image.Build.Key = store.DigestName(struct {
		State       string
		Image       store.Frozen
		Confinement vm.Network
	}{final.id, image, b.Confinement})

	// All names share one disk, which is made only if one of them needs it.
	withFiles := sync.OnceValues(func() (store.Frozen, error) {
		merged, err := b.withDisk(ctx, final)
		if err != nil {
			return store.Frozen{}, err
		}
		image.Bundle, err = b.bundleOf(merged, config)
		return image, err
	})
	for _, target := range b.Targets {
		added, err := b.takeName(ctx, target, image.Build.Key, withFiles)
		if err != nil {
			return err
		}
		b.result.Images = append(b.result.Images, added)
	}
	return nil
}

// takeName goes by what has the name now, which may have changed since the build began. An image
// that is up to date stays as it is, with the warm templates that it has.
func (b *build) takeName(
	ctx context.Context, target images.Target, buildKey string, withFiles func() (store.Frozen, error),
) (store.Frozen, error) {
	for {
		old, err := b.Images.GetLocal(target.Name)
		wasBuilt := err == nil && old.Build != nil
		if wasBuilt && old.Build.Key == buildKey && old.Owner == target.Owner {
			return old, nil
		}
		attempt := target
		if wasBuilt && b.ReplacesBuilt && !target.Replace {
			attempt.Only = &old
		}
		image, err := withFiles()
		if err != nil {
			return store.Frozen{}, err
		}
		added, err := b.addImage(ctx, image, attempt)
		if err == nil {
			return added, nil
		}
		// Another build of that name may have ended at the same moment.
		if now, _ := b.Images.GetLocal(target.Name); now.ID == old.ID {
			return store.Frozen{}, err
		}
	}
}

// historyOf returns the instructions of a stage, after those of the stages that it starts from.
func historyOf(stage *dockerfile.Stage) (history []string) {
	if stage.From.Stage != nil {
		history = historyOf(stage.From.Stage)
	}
	for _, step := range stage.Steps[1:] {
		history = append(history, step.Text)
	}
	return history
}

func (b *build) addImage(ctx context.Context, image store.Frozen, target images.Target) (store.Frozen, error) {
	stage, err := b.Home.Stage()
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	if err := store.Link(b.work.Dir, stage.Dir, image.Bundle); err != nil {
		return store.Frozen{}, err
	}
	if base := image.Build.Base; base != nil {
		if err := store.LinkDisk(b.work.Dir, stage.Dir, base.Disk); err != nil {
			return store.Frozen{}, err
		}
	}
	b.cacheGrew = true // by the layers of an image that this one replaces
	target.Network = b.Confinement
	return b.Images.Add(ctx, stage, image, target)
}

// bundleOf returns what boots a state that has a disk.
func (b *build) bundleOf(s state, config vm.Config) (vm.Bundle, error) {
	bundle := s.origin.bundle
	bundle.Config = config
	bundle.Files.Disk = s.disk
	size, err := disk.Size(b.work.Path(s.disk))
	bundle.Config.DiskMB = max(config.DiskMB, int(size>>20))
	return bundle, err
}
