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
	"github.com/mirage/mirage/pkg/internal/vm"
)

// mountChange is what a call does to a VM's mounts.
type mountChange struct {
	args   api.MountArgs
	added  []newMount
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
	// Reading what people have hidden takes every VM's record, so it is done only if needed.
	if len(args.Mounts) > 0 || len(args.Hide) > 0 {
		author, err := newGlobAuthor(c)
		if err != nil {
			return change, err
		}
		change.author = author
	}
	for _, spec := range args.Mounts {
		parsed, err := parseMount(c, spec)
		if err != nil {
			return change, err
		}
		parsed.Hide = args.Hide
		parsed.Writable = args.Writable
		mount := newMount{Mount: parsed}
		if err := mount.hideCredentials(c); err != nil {
			return change, err
		}
		change.added = append(change.added, mount)
	}
	return change, nil
}

// parseMount reads HOST:GUEST, which may end in :ro or :rw.
func parseMount(c *Call, spec string) (vm.Mount, error) {
	paths, readOnly := strings.CutSuffix(spec, ":ro")
	host, guest := cutLastColon(strings.TrimSuffix(paths, ":rw"))
	if host == "" || !path.IsAbs(guest) {
		return vm.Mount{}, errdefs.New(api.CodeInvalidArgument, "%.200q is not a mount", spec).
			WithHint("Write HOST:GUEST or HOST:GUEST:ro with an absolute guest path, such as .:/work.")
	}
	if err := c.resolvePath(&host); err != nil {
		return vm.Mount{}, err
	}
	return vm.Mount{Host: host, Guest: path.Clean(guest), ReadOnly: readOnly}, nil
}

func cutLastColon(spec string) (before, after string) {
	if i := strings.LastIndexByte(spec, ':'); i >= 0 {
		return spec[:i], spec[i+1:]
	}
	return spec, ""
}

// adds reports whether the call puts a mount at a guest's path.
func (m mountChange) adds(guestPath string) bool {
	return slices.ContainsFunc(m.added, func(added newMount) bool { return added.Guest == guestPath })
}

// apply adds the mounts, each in place of any at its path.
func (m mountChange) apply(config *vm.Config) error {
	dropsAll := m.args.Mounts != nil && len(m.args.Mounts) == 0
	mounts := slices.DeleteFunc(slices.Clone(config.Mounts), func(old vm.Mount) bool {
		return dropsAll || m.adds(old.Guest)
	})
	if len(m.added) == 0 {
		if err := m.addGlobs(mounts); err != nil {
			return err
		}
	}
	for _, added := range m.added {
		mount, err := m.complete(added.Mount, *config)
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
		return old.Guest == mount.Guest && old.Host == mount.Host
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
	if len(mounts) == 0 && len(hide) > 0 {
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to hide anything in").
			WithHint("Add one with --mount (mounts). To leave files out of a copy, use --exclude (exclude).")
	}
	if len(mounts) == 0 && len(writable) > 0 && !m.writableHasOtherUse {
		return errdefs.New(api.CodeInvalidArgument, "there is no mount to make anything writable in").
			WithHint("Add one with --mount (mounts).")
	}
	for i, mount := range mounts {
		if len(hide) > 0 {
			mounts[i].Hide = append(without(mount.Hide, hide), hide...)
			mounts[i].AgentHide = without(mount.AgentHide, hide)
			if err := m.author.completeGlobs(&mounts[i], mount.PersonsHide()); err != nil {
				return err
			}
		}
		mounts[i].Writable = append(without(mount.Writable, writable), writable...)
		if writable != nil && len(writable) == 0 {
			mounts[i].Writable = nil
		}
	}
	return nil
}

// sharedFolderNotices warns that a snapshot, a fork or a revert does not cover what a
// VM writes to the host.
func sharedFolderNotices(config vm.Config) []string {
	const format = "The writable mount %s is the host's folder %s: " +
		"it is shared with every clone, and is not reverted."
	var notices []string
	for _, mount := range config.Mounts {
		if !mount.ReadOnly {
			notices = append(notices, notice.Remark(fmt.Sprintf(format, mount.Guest, mount.Host)))
		}
	}
	return notices
}
