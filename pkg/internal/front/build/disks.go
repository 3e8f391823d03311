package build

import (
	"context"
	"os"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file gives a builder its disks: the stage, the sources that its steps read, and their caches.

const (
	// maxExtraDisks is how many a builder can have beside the stage.
	maxExtraDisks = 15
	// A saved memory knows the number and the sizes of its disks. With both rounded up to these,
	// one template serves nearly all builds. The added room takes no space.
	diskCountStep = 4
	diskSizeStep  = 1 << 40
	// cacheMountBytes is the size of the file system of a cache mount.
	cacheMountBytes = 64 << 30
)

// diskNeed is a disk that a step needs beside the stage: a source, or else a cache mount.
type diskNeed struct {
	source dockerfile.Source
	cache  cacheIdentity
}

// cacheIdentity is what two cache mounts must have in common to be the same.
type cacheIdentity struct {
	id             string
	uid, gid, mode uint32
	// A new cache starts as a copy of seedPath in seed, unless that is zero.
	seed     dockerfile.Source
	seedPath string
}

func sourceDisk(source dockerfile.Source) diskNeed { return diskNeed{source: source} }

func cacheDisk(mount dockerfile.Mount) diskNeed {
	return diskNeed{cache: cacheIdentity{
		id:       mount.ID,
		uid:      mount.UID,
		gid:      mount.GID,
		mode:     mount.Mode,
		seed:     mount.From,
		seedPath: mount.Path,
	}}
}

// withNeedsOf returns needs with those of a step added.
func withNeedsOf(needs []diskNeed, step dockerfile.Step) []diskNeed {
	needs = slices.Clone(needs)
	add := func(need diskNeed) {
		if need != (diskNeed{}) && !slices.Contains(needs, need) {
			needs = append(needs, need)
		}
	}
	if step.Copy != nil {
		add(sourceDisk(step.Copy.From))
	}
	if step.Run == nil {
		return needs
	}
	for _, mount := range step.Run.Mounts {
		add(sourceDisk(mount.From))
		if mount.Type == dockerfile.CacheMount {
			add(cacheDisk(mount))
		}
	}
	return needs
}

// needsOfFirst returns the needs of as many of the steps as one builder can serve.
func needsOfFirst(steps []dockerfile.Step) (needs []diskNeed) {
	for _, step := range steps {
		more := withNeedsOf(needs, step)
		if len(more) > maxExtraDisks {
			break
		}
		needs = more
	}
	return needs
}

func checkDiskCount(step dockerfile.Step) error {
	if len(withNeedsOf(nil, step)) <= maxExtraDisks {
		return nil
	}
	return errdefs.New(api.CodeLimitExceeded, "a step can mount at most %d caches, stages and images", maxExtraDisks).
		WithHint("Mount one cache above several folders, or split the step.")
}

// attachedDisk is a disk of a builder.
type attachedDisk struct {
	wire.StageDisk
	need diskNeed
	// path is on the host, and root in the builder.
	path, root string
	// cacheKey is set for a cache mount, and needsSeed until a new one has the files of its source.
	cacheKey  key
	needsSeed bool
}

// copyState returns a writable copy of a state. A source needs one too, for its journal.
func (b *build) copyState(
	ctx context.Context, helper vm.Hardware, s state, use wire.DiskUse, minSize int64,
) (attachedDisk, error) {
	s, err := b.withDisk(ctx, s)
	if err != nil {
		return attachedDisk{}, err
	}
	name, err := b.Helpers.CopyDiskGrown(ctx, helper, b.work.Dir, s.disk, minSize)
	bootsItself := s.origin.bundle.Config.Boot == vm.BootEFI
	return attachedDisk{StageDisk: wire.StageDisk{Use: use, BootsItself: bootsItself}, path: b.work.Path(name)}, err
}

func (b *build) makeDisk(ctx context.Context, helper vm.Hardware, need diskNeed) (made attachedDisk, err error) {
	if need.source.IsZero() {
		made, err = b.takeCacheMount(need.cache)
	} else {
		made, err = b.copyState(ctx, helper, b.stateOf(need.source), wire.AsSource, diskSizeStep)
	}
	made.need = need
	return made, err
}

// takeCacheMount starts an empty one if there is none, or another build has it at the moment.
func (b *build) takeCacheMount(identity cacheIdentity) (attachedDisk, error) {
	taken := attachedDisk{
		StageDisk: wire.StageDisk{Use: wire.AsCache},
		path:      b.work.Path(disk.NewRawName()),
		cacheKey:  b.keyOfCacheMount(identity),
	}
	mustEmpty := b.NoCache && !b.emptiedMounts[taken.cacheKey]
	b.emptiedMounts[taken.cacheKey] = true
	if b.cache.TakeMount(string(taken.cacheKey), taken.path) && !mustEmpty {
		return taken, nil
	}
	taken.needsSeed = !identity.seed.IsZero()
	if err := ext4.WriteEmpty(taken.path, cacheMountBytes); err != nil {
		return attachedDisk{}, err
	}
	return taken, os.Truncate(taken.path, diskSizeStep)
}

// keyOfCacheMount follows the content of the seed, as Docker does. It also keeps what a confined
// build has written away from builds with a wider network.
func (b *build) keyOfCacheMount(identity cacheIdentity) key {
	seed := b.stateOf(identity.seed)
	identity.seed = dockerfile.Source{}
	confinement := append([]string{string(b.Confinement.Mode)}, b.Confinement.Allow...)
	return b.keyAfter(seed, keyOf(identity), confinement...)
}

// padDisks returns the paths of disks with blank ones added, and those of blanks for the template.
func (b *build) padDisks(disks []*attachedDisk) (paths, blanks []string, err error) {
	for i := 0; i < len(disks) || i%diskCountStep != 0; i++ {
		blank := b.work.Path(disk.NewRawName())
		path, size := blank, int64(diskSizeStep)
		if i < len(disks) {
			path = disks[i].path
			if size, err = disk.Size(path); err != nil {
				return nil, nil, err
			}
		}
		if err := disk.WriteBlank(blank, size); err != nil {
			return nil, nil, err
		}
		paths = append(paths, path)
		blanks = append(blanks, blank)
	}
	return paths, blanks, nil
}
