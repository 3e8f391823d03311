package supervisor

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/hideglob"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// mountPlan is a mount, with the others whose rules its server has to enforce too.
//
// Root in the guest can unmount an inner mount, and then reaches the same host files through
// the outer one. So the outer one keeps them read-only and hidden as well. And an inner mount
// must not uncover what the outer one hides.
type mountPlan struct {
	vm.Mount
	// relatives lie in it or around it in the guest, show some of the same host files, and
	// have rules for them.
	relatives []vm.Mount
}

func planMounts(mounts []vm.Mount) (plans []mountPlan) {
	for _, mount := range mounts {
		plan := mountPlan{Mount: mount}
		for _, other := range mounts {
			if keepsReadOnly(mount, other) || sharesHiding(mount, other) {
				plan.relatives = append(plan.relatives, other)
			}
		}
		plans = append(plans, plan)
	}
	return plans
}

// keepsReadOnly reports whether mount has to refuse changes to the host files of other.
func keepsReadOnly(mount, other vm.Mount) bool {
	names, _ := hostfs.NamesBelow(mount.Host, other.Host)
	isInner := vm.GuestBelow(other.Guest, mount.Guest) && len(names) > 0
	return isInner && other.ReadOnly && !mount.ReadOnly
}

// sharesHiding reports whether mount has to hide what other does.
func sharesHiding(mount, other vm.Mount) bool {
	isNested := vm.GuestBelow(other.Guest, mount.Guest) || vm.GuestBelow(mount.Guest, other.Guest)
	overlaps := hostfs.Within(other.Host, mount.Host) || hostfs.Within(mount.Host, other.Host)
	return isNested && overlaps && len(other.Hide) > 0 && !mount.IsFile
}

func (p mountPlan) equal(other mountPlan) bool {
	return p.Equal(other.Mount) && slices.EqualFunc(p.relatives, other.relatives, vm.Mount.Equal)
}

// readOnlyPaths returns what the server has to keep unchanged, relative to its top.
func (p mountPlan) readOnlyPaths() (paths []string) {
	for _, other := range p.relatives {
		if keepsReadOnly(p.Mount, other) {
			names, _ := hostfs.NamesBelow(p.Host, other.Host)
			paths = append(paths, strings.Join(names, "/"))
		}
	}
	return paths
}

// withSharedHiding returns the mount with its own globs and those of its relatives.
func (p mountPlan) withSharedHiding() (vm.Mount, error) {
	lists := [][]string{p.Hide}
	for _, other := range p.relatives {
		if !sharesHiding(p.Mount, other) {
			continue
		}
		globs, err := fileserver.HiddenGlobs(other)
		if err != nil {
			return vm.Mount{}, err
		}
		if down, isBelow := hostfs.NamesBelow(other.Host, p.Host); isBelow {
			globs = hideglob.FromChild(globs, down)
		} else {
			up, _ := hostfs.NamesBelow(p.Host, other.Host)
			globs = hideglob.FromParent(globs, up)
		}
		// A glob that it has itself keeps its place among its own exceptions.
		isOwn := func(glob string) bool { return slices.Contains(p.Hide, glob) }
		lists = append(lists, slices.DeleteFunc(globs, isOwn))
	}
	mount := p.Mount
	if len(lists) > 1 {
		mount.Hide = hideglob.Merge(lists)
	}
	return mount, nil
}
