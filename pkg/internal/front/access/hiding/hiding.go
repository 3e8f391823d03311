// Package hiding keeps from agents what a person has hidden in a mount. The globs apply to
// the host folder, however an agent reaches it, until the VM that they were set on is gone.
package hiding

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/filetree/hideglob"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Hidden is all that people have hidden on this host. It is not safe for concurrent use.
type Hidden struct{ folders []*folder }

// folder is a host folder with the globs that a person gave one mount of it.
type folder struct {
	mount vm.Mount
	// vmIDs are the VMs that have this mount, or had it until an agent dropped it.
	vmIDs []string
	// globs is filled on first use, since that takes a walk of the folder.
	globs []string
}

// Load reads the mounts of every VM, those in the trash included.
func Load(home store.Home) (*Hidden, error) {
	vms := home.List()
	for _, trashed := range home.Trashed() {
		vms = append(vms, trashed.VM)
	}
	hidden := &Hidden{}
	for _, v := range vms {
		dropped, err := readDropped(v)
		if err != nil {
			return nil, err
		}
		for _, mount := range slices.Concat(v.Config.Mounts, dropped) {
			hidden.add(v.ID, personsPart(mount))
		}
	}
	return hidden, nil
}

// personsPart returns a mount with nothing but its place and what a person hid in it.
func personsPart(mount vm.Mount) vm.Mount {
	return vm.Mount{Host: mount.Host, Guest: mount.Guest, Hide: mount.PersonsHide()}
}

func (h *Hidden) add(vmID string, mount vm.Mount) {
	if len(mount.Hide) == 0 {
		return
	}
	for _, known := range h.folders {
		if known.mount.Equal(mount) {
			known.vmIDs = append(known.vmIDs, vmID)
			return
		}
	}
	h.folders = append(h.folders, &folder{mount: mount, vmIDs: []string{vmID}})
}

func (f *folder) allGlobs() ([]string, error) {
	if f.globs != nil {
		return f.globs, nil
	}
	var err error
	f.globs, err = fileserver.HiddenGlobs(f.mount)
	return f.globs, err
}

// Covers reports whether a host path is hidden, lies in a folder that is, or is a hard link
// to a hidden file.
func (h *Hidden) Covers(path string) (bool, error) {
	for _, folder := range h.folders {
		names, inside := hostfs.NamesBelow(folder.mount.Host, path)
		if !inside || len(names) == 0 {
			continue
		}
		globs, err := folder.allGlobs()
		if err != nil {
			return false, err
		}
		hides, err := fileserver.Hides(globs)
		if err != nil {
			return false, err
		}
		if hides(strings.Join(names, "/")) || hasHiddenName(path, folder.mount.Host, hides) {
			return true, nil
		}
	}
	return false, nil
}

// hasHiddenName reports whether a file has another name below top that is hidden.
func hasHiddenName(file, top string, hides func(path string) bool) (found bool) {
	info, err := os.Lstat(file)
	if err != nil || !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Nlink < 2 {
		return false
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !hides(strings.TrimPrefix(path, top+"/")) {
			return nil //nolint:nilerr // What cannot be read here, a guest cannot read either.
		}
		if other, err := entry.Info(); err == nil && os.SameFile(info, other) {
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// Globs returns what a mount of a host folder has to hide. That folder may be one in
// which a person has hidden something, or lie above or below it.
func (h *Hidden) Globs(host string) ([]string, error) {
	var lists [][]string
	for _, folder := range h.folders {
		globs, err := folder.globsFrom(host)
		if err != nil {
			return nil, err
		}
		known := slices.ContainsFunc(lists, func(list []string) bool {
			return slices.Equal(list, globs)
		})
		if len(globs) > 0 && !known {
			lists = append(lists, globs)
		}
	}
	return hideglob.Merge(lists), nil
}

// globsFrom returns the folder's globs as a mount of host would have to spell them.
func (f *folder) globsFrom(host string) ([]string, error) {
	down, isBelow := hostfs.NamesBelow(f.mount.Host, host)
	up, isAbove := hostfs.NamesBelow(host, f.mount.Host)
	if !isBelow && !isAbove {
		return nil, nil
	}
	globs, err := f.allGlobs()
	if err != nil {
		return nil, err
	}
	switch {
	case isBelow && isAbove: // the same folder
		return globs, nil
	case isBelow:
		return hideglob.FromChild(globs, down), nil
	default:
		return hideglob.FromParent(globs, up), nil
	}
}

// LastKeptBy returns the host folders whose globs would be forgotten with these VMs.
func (h *Hidden) LastKeptBy(vmIDs ...string) (hosts []string) {
	stays := func(id string) bool { return !slices.Contains(vmIDs, id) }
	for _, folder := range h.folders {
		if !slices.ContainsFunc(folder.vmIDs, stays) {
			hosts = append(hosts, folder.mount.Host)
		}
	}
	return hosts
}
