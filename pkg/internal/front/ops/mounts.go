package ops

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// mountChange is what a call does to a VM's mounts.
type mountChange struct {
	args  api.MountArgs
	added []newMount
	// volumes and localDirs are those that it adds.
	volumes   []vm.Volume
	localDirs []string
	// paths are the guest paths of all that it adds.
	paths  []string
	author globAuthor
	// writableHasOtherUse says that writable needs no mount, since it is for a copy too.
	writableHasOtherUse bool
}

// newMount is a mount that a call adds, with the credentials that it keeps from the guest.
type newMount struct {
	vm.Mount
	screening
}

func resolveMounts(c *Call, args api.MountArgs) (mountChange, error) {
	change := mountChange{args: args, author: globAuthor{isAgent: !c.Client.IsPerson()}}
	if err := protect.CheckGlobs(args.Writable); err != nil {
		return change, err
	}
	specs, err := parseMountArgs(args)
	if err != nil {
		return change, err
	}
	for _, spec := range specs {
		if err := change.add(c, spec); err != nil {
			return change, err
		}
	}
	// Reading what people have hidden takes every VM's record, so it is done only if needed.
	if len(change.added) > 0 || len(args.Hide) > 0 {
		change.author, err = newGlobAuthor(c)
	}
	return change, err
}

func parseMountArgs(args api.MountArgs) (specs []vm.MountSpec, err error) {
	for _, text := range args.Mounts {
		spec, err := vm.ParseMount(text)
		if err != nil {
			return nil, err
		}
		specs = append(specs, spec)
	}
	for _, text := range args.Volumes {
		spec, err := vm.ParseVolume(text)
		if err != nil {
			return nil, err
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

func (m *mountChange) add(c *Call, spec vm.MountSpec) error {
	m.paths = append(m.paths, spec.Guest)
	switch {
	case spec.Volume != "":
		volume, err := resolveVolume(c, spec)
		if err != nil {
			return err
		}
		m.volumes = append(m.volumes, volume)
	case spec.Host == "":
		m.localDirs = append(m.localDirs, spec.Guest)
	default:
		mount, err := resolveMount(c, spec, m.args)
		if err != nil {
			return err
		}
		m.added = append(m.added, mount)
	}
	return nil
}

func resolveMount(c *Call, spec vm.MountSpec, args api.MountArgs) (newMount, error) {
	if err := c.resolvePath(&spec.Host); err != nil {
		return newMount{}, err
	}
	mount := newMount{Mount: vm.Mount{
		Host:     spec.Host,
		Guest:    spec.Guest,
		ReadOnly: spec.ReadOnly,
		IsFile:   isSingleFile(c, spec.Host),
		Writable: args.Writable,
	}}
	if !mount.IsFile {
		mount.Hide = args.Hide
	}
	err := mount.hideCredentials(c)
	return mount, err
}

// isSingleFile reports whether a host path is other than a folder. What is wrong with it is said
// only once the gate has allowed the call.
func isSingleFile(c *Call, host string) bool {
	if !c.Scope.SeesPath(host) {
		return false
	}
	info, err := os.Lstat(host)
	return err == nil && !info.IsDir()
}

func isFolderMount(mount vm.Mount) bool { return !mount.IsFile }

// isEmptyList reports whether a list was given, and has nothing.
func isEmptyList(list []string) bool { return list != nil && len(list) == 0 }

// apply adds the mounts, volumes and local folders, each in place of whatever is at its path.
func (m mountChange) apply(config *vm.Config) error {
	before := *config
	config.Unmount(m.paths)
	if isEmptyList(m.args.Mounts) {
		config.Mounts = nil
	}
	if isEmptyList(m.args.Volumes) {
		config.Volumes = nil
		config.LocalDirs = nil
	}
	config.Volumes = append(config.Volumes, m.volumes...)
	// Their order is that of the guest's disks, so naming one again must not change it.
	slices.SortFunc(config.Volumes, func(a, b vm.Volume) int { return strings.Compare(a.Guest, b.Guest) })
	config.LocalDirs = append(config.LocalDirs, m.localDirs...)

	mounts := config.Mounts
	if len(m.added) == 0 {
		if err := m.addGlobs(mounts); err != nil {
			return err
		}
	}
	isFolder := func(added newMount) bool { return !added.IsFile }
	if len(m.added) > 0 && len(m.args.Hide) > 0 && !slices.ContainsFunc(m.added, isFolder) {
		return errdefs.New(api.CodeInvalidArgument, "a single file has nothing in it to hide").
			WithHint("To hide it in the mounts that the VM has, give --hide (hide) in a call of its own.")
	}
	for _, added := range m.added {
		mount, err := m.complete(added.Mount, before)
		if err != nil {
			return err
		}
		mounts = append(mounts, mount)
	}
	config.Mounts = mounts
	return nil
}

// complete gives a new mount the globs that it must keep from the one that it replaces.
func (m mountChange) complete(mount vm.Mount, config vm.Config) (vm.Mount, error) {
	var personsGlobs []string
	// Making a mount read-only must not uncover what it hid.
	replaced := slices.IndexFunc(config.Mounts, func(old vm.Mount) bool {
		return old.Guest == mount.Guest && old.Host == mount.Host && old.IsFile == mount.IsFile
	})
	if replaced >= 0 {
		old := config.Mounts[replaced]
		personsGlobs = old.PersonsHide()
		if len(m.args.Hide) == 0 {
			mount.Hide = old.Hide
		}
		if m.args.Writable == nil && !old.ReadOnly {
			mount.Writable = old.Writable
		}
	}
	if config.System().MountsAreDevices {
		// Such a mount cannot hide credentials, so the gate asks about all of it.
		mount.Credentials = nil
		mount.ShownCredentials = nil
		return mount, nil
	}
	err := m.author.completeGlobs(&mount, personsGlobs)
	return mount, err
}

// addGlobs gives the globs that came without a mount to the mounts that there are.
func (m mountChange) addGlobs(mounts []vm.Mount) error {
	hide, writable := m.args.Hide, m.args.Writable
	if len(hide) > 0 && !slices.ContainsFunc(mounts, isFolderMount) {
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to hide anything in").
			WithHint("Add one with --mount (mounts). To leave files out of a copy, use --exclude (exclude).")
	}
	if len(mounts) == 0 && len(writable) > 0 && !m.writableHasOtherUse {
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to make anything writable in").
			WithHint("Add one with --mount (mounts).")
	}
	for i, mount := range mounts {
		if len(hide) > 0 && !mount.IsFile {
			mounts[i].Hide = append(without(mount.Hide, hide), hide...)
			mounts[i].AgentHide = without(mount.AgentHide, hide)
			if err := m.author.completeGlobs(&mounts[i], mount.PersonsHide()); err != nil {
				return err
			}
		}
		mounts[i].Writable = append(without(mount.Writable, writable), writable...)
		if isEmptyList(writable) {
			mounts[i].Writable = nil
		}
	}
	return nil
}

// sharedFolderNotices warns that a snapshot, a fork or a revert does not cover what a
// VM writes to the host.
func sharedFolderNotices(config vm.Config) []string {
	const format = "The writable mount %s is the host's %s %s: " +
		"it is shared with every clone, and is not reverted."
	var notices []string
	for _, mount := range config.Mounts {
		if mount.ReadOnly {
			continue
		}
		kind := "folder"
		if mount.IsFile {
			kind = "file"
		}
		notices = append(notices, notice.Remark(fmt.Sprintf(format, mount.Guest, kind, mount.Host)))
	}
	return notices
}
