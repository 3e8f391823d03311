package build

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// addImages gives the target stage each of its names. An image that is up to date stays as it is,
// with the warm templates that it has.
func (b *build) addImages(ctx context.Context, stage *dockerfile.Stage) error {
	final := b.stages[stage]
	config, err := oci.WithInit(stage.Steps[len(stage.Steps)-1].Config)
	if err != nil {
		return err
	}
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

	for _, target := range b.Targets {
		added, err := b.Images.GetLocal(target.Name)
		if err != nil || added.Build == nil || added.Build.Key != image.Build.Key {
			added, err = b.addImage(ctx, final, image, target)
		}
		if err != nil {
			return err
		}
		b.result.Images = append(b.result.Images, added)
	}
	return nil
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

func (b *build) addImage(ctx context.Context, s state, image store.Frozen, target images.Target) (store.Frozen, error) {
	s, err := b.withDisk(ctx, s)
	if err != nil {
		return store.Frozen{}, err
	}
	image.Bundle, err = b.bundleOf(s, image.Config)
	if err != nil {
		return store.Frozen{}, err
	}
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
	bundle.Config.DiskMB = int(size >> 20)
	return bundle, err
}
