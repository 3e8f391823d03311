package quota

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Snapshots, images and the trash have no size that could be reserved. So the disk quota also
// limits the host space that a caller's things really take.

// takesSpace reports whether a call is held to that limit.
func (a Account) takesSpace(intent op.Intent) bool {
	if a.Limits.DiskMB == 0 {
		return false
	}
	if intent.Op.Cost == op.Free {
		return a.checkpointedVM(intent.Needs) != nil
	}
	// A revert that purges keeps nothing, and must stay open to a caller who is out of room.
	return intent.Op.Cost != op.KeepsReplacedState || intent.Needs.TrashesState
}

// checkpointedVM returns the caller's own VM that takes a checkpoint before the call, or nil.
// The checkpoints of another's VM are not the caller's to pay for.
func (a Account) checkpointedVM(needs op.Needs) *store.VM {
	if needs.Checkpoint == "" {
		return nil
	}
	v, err := needs.FindVM(a.Home, needs.Checkpoint)
	if err != nil || v.Owner != a.Client.Owner() {
		return nil
	}
	return v
}

// explainCheckpoint says why a call that keeps nothing itself is refused for lack of space.
func explainCheckpoint(needs op.Needs, refusal error) error {
	if needs.Checkpoint == "" {
		return refusal
	}
	cause := errdefs.From(refusal)
	return errdefs.New(cause.Code, "there is no room for a checkpoint of %s: %w", needs.Checkpoint, refusal).
		WithHint("%s Or have it keep fewer or none, as with `mirage set %s --checkpoints 0` (vm_configure).",
			cause.Hint, needs.Checkpoint)
}

// growthMB is about how much the call adds, where that can be known.
func (a Account) growthMB(intent op.Intent) int {
	needs := intent.Needs
	if v := a.checkpointedVM(needs); v != nil {
		return v.Hardware().MemoryMB
	}
	switch intent.Op.Cost {
	case op.KeepsMemory:
		v, err := needs.FindVM(a.Home, needs.VMs[0])
		if err != nil {
			return 0
		}
		return v.Hardware().MemoryMB
	case op.KeepsFile:
		if len(needs.Reads) == 0 {
			return 0 // The size of a stream is not known beforehand.
		}
		return int(new(hostfs.Meter).Add(needs.Reads[0]) >> 20)
	default:
		return 0
	}
}

func (a Account) limitBytes() int64 { return int64(a.Limits.DiskMB) << 20 }

// measure returns the host space of the caller's VMs, volumes and images, and of the trash that
// cannot be purged. Kernels and other callers' images are added to the meter first and not counted,
// so that what the caller's files share with them is not charged to the caller.
func (a Account) measure(owned []*store.VM, trash []Deleted, room Room) (meter *hostfs.Meter, taken int64) {
	meter = new(hostfs.Meter)
	meter.Add(a.Home.Kernels().Dir())
	var dirs []string
	for _, image := range a.Home.Images().List() {
		if image.Owner == a.Client.Owner() {
			dirs = append(dirs, image.Dir)
		} else {
			meter.Add(image.Dir)
		}
	}
	for _, v := range owned {
		// A baseline is a cache that the caller cannot purge. Its VM's memory bounds its size.
		dirs = append(dirs, v.FilesButBaseline()...)
	}
	for _, volume := range a.ownedVolumes() {
		dirs = append(dirs, volume.Dir)
	}
	for _, deleted := range trash {
		if !a.isPurgeable(room, deleted) {
			dirs = append(dirs, deleted.dir)
		}
	}
	for _, dir := range dirs {
		taken += meter.Add(dir)
	}
	return meter, taken
}

// checkSpace counts the snapshots and imports under way at their largest.
func (a Account) checkSpace(owned []*store.VM, reserved []reservation, room Room) error {
	_, taken := a.measure(owned, a.trash(owned), room)
	most := a.limitBytes()
	if taken >= most {
		return errdefs.New(api.CodeLimitExceeded,
			"profile %q allows %s of disk, and your VMs take %s with their snapshots, "+
				"your volumes, your images and the trash",
			a.Client.Profile, vm.FormatBytes(most), vm.FormatBytes(taken)).
			WithHint("Free some with `mirage purge` (vm_purge) or `mirage image rm` (image_delete), " +
				"or pass --purge (purge) when you delete or revert.")
	}
	for _, r := range reserved {
		taken += int64(r.SpaceMB) << 20
	}
	if taken >= most {
		return errdefs.New(api.CodeLimitExceeded,
			"profile %q allows %s of disk, which your snapshots and imports under way may fill",
			a.Client.Profile, vm.FormatBytes(most)).
			WithHint("Try again when they are done.")
	}
	return nil
}
