package ops

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MountArgs add host folders to a VM.
type MountArgs struct {
	Mounts []string `json:"mounts,omitzero" desc:"Host folders to add, as HOST:GUEST or HOST:GUEST:ro, such as .:/work. [] drops all." max:"32"`
	Hide   []string `json:"hide,omitempty" desc:"Globs that the guest cannot see in the mounts." max:"1000"`
	WritableArg

	added  []newMount
	author globAuthor
	// writableHasOtherUse says that Writable needs no mount, since it is for a copy too.
	writableHasOtherUse bool
}

// WritableArg lifts the protection of the host files that the host's tools run or obey.
type WritableArg struct {
	Writable []string `json:"writable,omitzero" desc:"Globs of protected host files, such as Git hooks, that the guest may change. A person approves it." max:"1000"`
}

// newMount is a mount that a call adds, with the credentials that it keeps from the guest.
type newMount struct {
	vm.Mount
	screening
}

func (a *MountArgs) resolveMounts(c *call) error {
	if err := protect.CheckGlobs(a.Writable); err != nil {
		return err
	}
	a.author = globAuthor{isAgent: !atTerminal(c)}
	if len(a.Mounts) > 0 || len(a.Hide) > 0 {
		var err error
		if a.author, err = newGlobAuthor(c); err != nil {
			return err
		}
	}
	for _, spec := range a.Mounts {
		paths, readOnly := strings.CutSuffix(spec, ":ro")
		host, guest := cutLastColon(strings.TrimSuffix(paths, ":rw"))
		if host == "" || !path.IsAbs(guest) {
			return errdefs.New(api.CodeInvalidArgument, "%.200q is not a mount", spec).
				WithHint("Write HOST:GUEST or HOST:GUEST:ro with an absolute guest path, such as .:/work.")
		}
		if err := c.ResolvePath(&host); err != nil {
			return err
		}
		mount := newMount{Mount: vm.Mount{Host: host, Guest: path.Clean(guest), ReadOnly: readOnly, Hide: a.Hide, Writable: a.Writable}}
		if err := mount.screen(c); err != nil {
			return err
		}
		a.added = append(a.added, mount)
	}
	return nil
}

// applyMounts adds the mounts, each in place of any at its path.
func (a MountArgs) applyMounts(config *vm.Config) error {
	dropsAll := a.Mounts != nil && len(a.Mounts) == 0
	mounts := slices.DeleteFunc(slices.Clone(config.Mounts), func(old vm.Mount) bool {
		return dropsAll || slices.ContainsFunc(a.added, func(added newMount) bool { return added.Guest == old.Guest })
	})
	if len(a.added) == 0 {
		if err := a.addGlobs(mounts); err != nil {
			return err
		}
	}
	for _, added := range a.added {
		mount := added.Mount
		var persons []string
		// Making a mount read-only must not uncover what it hid.
		if i := slices.IndexFunc(config.Mounts, func(old vm.Mount) bool { return old.Guest == mount.Guest && old.Host == mount.Host }); i >= 0 {
			persons = config.Mounts[i].PersonsHide()
			if len(a.Hide) == 0 {
				mount.Hide = config.Mounts[i].Hide
			}
			if a.Writable == nil && !config.Mounts[i].ReadOnly {
				mount.Writable = config.Mounts[i].Writable
			}
		}
		if config.System().MountsAreDevices {
			mount.Credentials, mount.ShownCredentials = nil, nil // it cannot hide them, so the gate asks
		} else if err := a.author.settle(&mount, persons); err != nil {
			return err
		}
		mounts = append(mounts, mount)
	}
	config.Mounts = mounts
	return nil
}

// addGlobs gives the globs that came without a mount to the mounts that there are.
func (a MountArgs) addGlobs(mounts []vm.Mount) error {
	switch {
	case len(mounts) > 0:
	case len(a.Hide) > 0:
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to hide anything in").
			WithHint("Add one with --mount (mounts). To leave files out of a copy, use --exclude (exclude).")
	case len(a.Writable) > 0 && !a.writableHasOtherUse:
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to make anything writable in").
			WithHint("Add one with --mount (mounts).")
	}
	for i, mount := range mounts {
		if len(a.Hide) > 0 {
			mounts[i].Hide = append(without(mount.Hide, a.Hide), a.Hide...)
			mounts[i].AgentHide = without(mount.AgentHide, a.Hide)
			if err := a.author.settle(&mounts[i], mount.PersonsHide()); err != nil {
				return err
			}
		}
		mounts[i].Writable = append(without(mount.Writable, a.Writable), a.Writable...)
		if a.Writable != nil && len(a.Writable) == 0 {
			mounts[i].Writable = nil
		}
	}
	return nil
}

// without returns the items of list that unwanted does not have.
func without(list, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(unwanted, item) })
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
	sameDevice := func(a, b vm.Mount) bool { return a.Host == b.Host && a.Guest == b.Guest && a.ReadOnly == b.ReadOnly }
	inMemory := v.Status.State.Live() || v.Memory != nil
	if config.System().MountsAreDevices && inMemory && !slices.EqualFunc(v.Config.Mounts, config.Mounts, sameDevice) {
		return errdefs.New(api.CodeUnsupported, "the mounts of a macOS guest are devices, which cannot change while it is in memory").
			WithHint("Stop it first with `mirage stop %s` (vm_stop).", v.Name)
	}
	if len(config.Mounts) > 0 && v.HasOlderSupervisor() {
		return errdefs.New(api.CodeWrongState, "%s was started by an older Mirage, whose mounts protect nothing", v.Name).
			WithHint("Hand it to this one with `mirage suspend %[1]s` (vm_suspend) and `mirage start %[1]s` (vm_start). Its processes carry on.", v.Name)
	}
	return c.Host.CheckMounts(config)
}

// sharedFolders warns that a snapshot, a fork or a revert does not cover what a
// VM writes to the host.
func sharedFolders(config vm.Config) (notices []string) {
	for _, mount := range config.Mounts {
		if !mount.ReadOnly {
			notices = append(notices, notice.Remark(fmt.Sprintf("The writable mount %s is the host's folder %s: it is shared with every clone, and is not reverted.", mount.Guest, mount.Host)))
		}
	}
	return notices
}

// MountSummary is what a result says of a mount.
type MountSummary struct {
	Host             string   `json:"host" desc:"Folder on the host."`
	Guest            string   `json:"guest" desc:"Where it appears in the guest."`
	ReadOnly         bool     `json:"read_only,omitempty" desc:"Whether the host refuses writes."`
	Hide             []string `json:"hide,omitempty" desc:"Globs of the paths that the guest cannot see."`
	Writable         []string `json:"writable,omitempty" desc:"Globs of the protected files that the guest may change."`
	HidesCredentials bool     `json:"hides_credentials,omitempty" desc:"Whether the host's credential files are hidden too."`
}

func summarizeMounts(mounts []vm.Mount) (summaries []MountSummary) {
	for _, m := range mounts {
		summaries = append(summaries, MountSummary{m.Host, m.Guest, m.ReadOnly, m.Hide, m.Writable, len(m.Credentials) > 0})
	}
	return summaries
}
