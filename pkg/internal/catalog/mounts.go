package catalog

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MountArgs add host folders to a VM.
type MountArgs struct {
	Mounts []string `json:"mounts,omitzero" desc:"Host folders to add, as HOST:GUEST or HOST:GUEST:ro, such as .:/work. [] drops all." max:"32"`
	Hide   []string `json:"hide,omitempty" desc:"Globs that the guest cannot see in the mounts, such as .env." max:"1000"`

	added []vm.Mount
}

func (a *MountArgs) resolveMounts(c *call) error {
	for _, spec := range a.Mounts {
		paths, readOnly := strings.CutSuffix(spec, ":ro")
		host, guest := cutLastColon(strings.TrimSuffix(paths, ":rw"))
		if host == "" || !path.IsAbs(guest) {
			return errdefs.New(errdefs.InvalidArgument, "%.200q is not a mount", spec).
				WithHint("Write HOST:GUEST or HOST:GUEST:ro with an absolute guest path, such as .:/work.")
		}
		if err := c.ResolvePath(&host); err != nil {
			return err
		}
		a.added = append(a.added, vm.Mount{Host: host, Guest: path.Clean(guest), ReadOnly: readOnly, Hide: a.Hide})
	}
	return nil
}

// applyMounts adds the mounts, each in place of any at its path. Globs that come
// without a mount are added to those that there are.
func (a MountArgs) applyMounts(config *vm.Config) error {
	mounts := slices.DeleteFunc(slices.Clone(config.Mounts), func(old vm.Mount) bool {
		dropsAll := a.Mounts != nil && len(a.Mounts) == 0
		return dropsAll || slices.ContainsFunc(a.added, func(added vm.Mount) bool { return added.Guest == old.Guest })
	})
	if len(a.Hide) > 0 && len(a.added) == 0 {
		if len(mounts) == 0 {
			return errdefs.New(errdefs.InvalidArgument, "there is no mount to hide anything in").
				WithHint("Add one with --mount (mounts). To leave files out of a copy, use --exclude (exclude).")
		}
		for i, mount := range mounts {
			kept := slices.DeleteFunc(slices.Clone(mount.Hide), func(glob string) bool { return slices.Contains(a.Hide, glob) })
			mounts[i].Hide = append(kept, a.Hide...)
		}
	}
	for _, added := range a.added {
		// Making a mount read-only must not uncover what it hid.
		i := slices.IndexFunc(config.Mounts, func(old vm.Mount) bool { return old.Guest == added.Guest && old.Host == added.Host })
		if i >= 0 && len(added.Hide) == 0 {
			added.Hide = config.Mounts[i].Hide
		}
		mounts = append(mounts, added)
	}
	config.Mounts = mounts
	return nil
}

// unmount drops the mounts at dirs. One that is not there has been dropped already.
func unmount(config *vm.Config, dirs []string) {
	config.Mounts = slices.DeleteFunc(slices.Clone(config.Mounts), func(mount vm.Mount) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return path.Clean(dir) == mount.Guest })
	})
}

// checkRemount returns why a VM cannot change to the mounts of config.
func checkRemount(c *call, v *store.VM, config vm.Config) error {
	if slices.EqualFunc(v.Config.Mounts, config.Mounts, vm.Mount.Equal) {
		return nil
	}
	if config.OS == vm.MacOS && (v.Status.State.Live() || v.Memory != nil) {
		return errdefs.New(errdefs.Unsupported, "the mounts of a macOS guest are devices, which cannot change while it is in memory").
			WithHint("Stop it first with `mirage stop %s` (vm_stop).", v.Name)
	}
	return c.Host.CheckMounts(config)
}

// sharedFolders warns that a snapshot, a fork or a revert does not cover what a
// VM writes to the host.
func sharedFolders(config vm.Config) (notices []string) {
	for _, mount := range config.Mounts {
		if !mount.ReadOnly {
			notices = append(notices, fmt.Sprintf("The writable mount %s is the host's folder %s: it is shared with every clone, and is not reverted.", mount.Guest, mount.Host))
		}
	}
	return notices
}
