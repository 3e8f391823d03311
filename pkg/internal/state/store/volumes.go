package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const volumeFormat = 1

// Volume is a named disk that outlives VMs. It is also the content of its volumeFile.
//
// While a live VM holds it, only that VM's supervisor changes it. Everyone else needs the lock
// of withVolumesLock.
type Volume struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Owner stands for the agent that made it. It is empty for a person.
	Owner  string `json:"owner,omitempty"`
	SizeMB int    `json:"size_mb"`
	// Disk is the top of its layers. It is empty until a supervisor has made the file system.
	Disk string `json:"disk,omitempty"`
	// Writable says that no bundle shares Disk.
	Writable bool `json:"writable,omitempty"`
	// LastVM is the id of the VM that took it last. That VM's own record says whether it still
	// holds it, so no crash can leave a volume locked.
	LastVM string `json:"last_vm,omitempty"`
	// Writers are the last two VMs that could write it, the latest first. So for any VM they say
	// when another one last could.
	Writers []VolumeWriter `json:"writers,omitempty"`

	Dir string `json:"-"`
	// Err is set in a listing for a volume that cannot be read.
	Err error `json:"-"`

	home Home
}

func (h Home) volumeDir(name string) string { return h.path(volumesDir, strings.ToLower(name)) }

// withVolumesLock keeps out every other call that makes, takes, copies or removes a volume.
// Take it before the lock of a record, and never after.
func (h Home) withVolumesLock(ctx context.Context, change func() error) error {
	if err := ignoreExist(os.Mkdir(h.VolumesDir(), 0o700)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout, heldUpError("the use of volumes"))
	defer cancel()
	return h.withLockInTurn(ctx, h.VolumesDir(), change)
}

// readVolume reports a failure in the result's Err.
func (h Home) readVolume(dir string) Volume {
	volume, err := hostfs.ReadJSON[Volume](filepath.Join(dir, volumeFile), volumeFormat)
	if err != nil {
		volume = Volume{Name: filepath.Base(dir), Err: err}
	}
	volume.Dir = dir
	volume.home = h
	return volume
}

// Volumes lists the volumes in order of name.
func (h Home) Volumes() []Volume {
	var volumes []Volume
	for _, dir := range h.foldersIn(volumesDir) {
		if volume := h.readVolume(dir); !errors.Is(volume.Err, fs.ErrNotExist) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// FindVolume returns the volume that has a name, even if it cannot be read.
func (h Home) FindVolume(name string) (_ Volume, found bool) {
	if vm.CheckName(name) != nil || !pathExists(h.volumeDir(name)) {
		return Volume{}, false
	}
	return h.readVolume(h.volumeDir(name)), true
}

// NoVolumeError is the error about a name that none of the volumes has.
func NoVolumeError(name string, volumes []Volume) error {
	var names []string
	for _, volume := range volumes {
		names = append(names, volume.Name)
	}
	return errdefs.New(api.CodeNotFound, "there is no volume %.80q", name).
		WithHint("%sSee them with `mirage volume ls` (volume_list).", suggest.Name(name, names))
}

// CreateVolume makes an empty volume.
func (h Home) CreateVolume(ctx context.Context, name, owner string, sizeMB int) (volume Volume, err error) {
	err = h.withVolumesLock(ctx, func() error {
		volume, err = h.addVolume(Volume{Name: name, Owner: owner, SizeMB: sizeMB}, "")
		return err
	})
	return volume, err
}

// addVolume commits a new volume. If that has a disk, the folder from has its layers.
func (h Home) addVolume(volume Volume, from string) (Volume, error) {
	if err := h.checkVolumeNameFree(volume.Name); err != nil {
		return Volume{}, err
	}
	volume.Format = volumeFormat
	volume.ID = vm.NewID()
	volume.Created = time.Now().UTC()
	volume.Dir = h.volumeDir(volume.Name)
	volume.home = h
	stage, err := h.Stage()
	if err != nil {
		return Volume{}, err
	}
	defer stage.Discard()
	if err := LinkDisk(from, stage.Dir, volume.Disk); err != nil {
		return Volume{}, err
	}
	if err := hostfs.WriteJSON(stage.Path(volumeFile), volume); err != nil {
		return Volume{}, err
	}
	return volume, stage.moveTo(volume.Dir)
}

func (h Home) checkVolumeNameFree(name string) error {
	if err := vm.CheckName(name); err != nil {
		return err
	}
	if pathExists(h.volumeDir(name)) {
		return errdefs.New(api.CodeAlreadyExists, "the volume %q exists already", name).
			WithHint("Pick another name.")
	}
	return nil
}

// MakeVolumes gives an id to each of a configuration's volumes that has none, and makes those
// that do not exist. owner is that of the caller.
func (h Home) MakeVolumes(ctx context.Context, wanted []vm.Volume, owner string) ([]vm.Volume, error) {
	wanted = slices.Clone(wanted)
	for i := range wanted {
		if wanted[i].ID != "" {
			continue
		}
		name := wanted[i].Name
		volume, err := h.CreateVolume(ctx, name, owner, vm.DefaultVolumeMB)
		if errdefs.Is(err, api.CodeAlreadyExists) {
			// Another call was quicker. Nobody has judged whether an agent may use what it made.
			if other, _ := h.FindVolume(name); other.ID != "" && (owner == "" || other.Owner == owner) {
				volume, err = other, nil
			}
		}
		if err != nil {
			return nil, err
		}
		wanted[i].ID = volume.ID
	}
	return wanted, nil
}

// Reload reads the volume again. It refuses another that has taken the name.
func (v *Volume) Reload() error {
	present := v.home.readVolume(v.Dir)
	if present.ID != v.ID || errors.Is(present.Err, fs.ErrNotExist) {
		return ReplacedError("the volume " + v.Name)
	}
	*v = present
	return nil
}

// Path returns the path of one of the volume's layers.
func (v *Volume) Path(name string) string { return filepath.Join(v.Dir, name) }

// update commits a change.
func (v *Volume) update(change func(*Volume)) error {
	changed := *v
	change(&changed)
	if err := hostfs.RewriteJSON(v.Path(volumeFile), changed); err != nil {
		return err
	}
	*v = changed
	return nil
}

// SetDisk commits a new top layer, which must be in the volume's folder.
func (v *Volume) SetDisk(top string, writable bool) error {
	if v.Disk == top && v.Writable == writable {
		return nil
	}
	return v.update(func(v *Volume) {
		v.Disk = top
		v.Writable = writable
	})
}

// FreezeInto links the layers of a volume that no guest is writing into another folder. The
// next guest writes to a new layer.
func (v *Volume) FreezeInto(dir string) error {
	if err := v.SetDisk(v.Disk, false); err != nil {
		return err
	}
	return LinkDisk(v.Dir, dir, v.Disk)
}

// RemoveUnusedFiles removes the layers that the volume no longer rests on. If it cannot tell
// which those are, all stay.
func (v *Volume) RemoveUnusedFiles() {
	if needed, err := disk.Chain(v.Dir, v.Disk); err == nil {
		_ = removeBundleFilesBut(v.Dir, needed)
	}
}
