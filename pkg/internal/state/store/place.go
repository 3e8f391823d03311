package store

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A home can be moved or copied at any time, even while its VMs run.

// place is where a home was last used, and the content of placeFile. A move changes the
// path, and a copy changes the folder's inode as well.
type place struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	Inode  uint64 `json:"inode"`
}

// Enter makes the home this process's working folder, and returns it with paths that
// are relative to that. They stay right when the home is moved, so a supervisor uses them.
func (h Home) Enter() (Home, error) {
	if err := os.Chdir(h.Dir); err != nil {
		return Home{}, err
	}
	// Absolute then keeps the user's spelling of the path for as long as that leads here.
	if err := os.Setenv("PWD", h.Dir); err != nil {
		return Home{}, err
	}
	return Home{Dir: ".", Cache: h.relative(h.Cache), LogDir: h.relative(h.LogDir)}, nil
}

// relative returns a path from the top of the home if it lies inside, and otherwise as it is.
func (h Home) relative(path string) string {
	if inside, err := filepath.Rel(h.Dir, path); err == nil && filepath.IsLocal(inside) {
		return inside
	}
	return path
}

// Absolute returns the home with the paths that it has now.
func (h Home) Absolute() Home {
	for _, path := range []*string{&h.Dir, &h.Cache, &h.LogDir} {
		if absolute, err := filepath.Abs(*path); err == nil {
			*path = absolute
		}
	}
	return h
}

// VMDir returns the folder of a VM in this home, given the path by which another process knows it.
func (h Home) VMDir(path string) string {
	return h.path(filepath.Base(filepath.Dir(path)), filepath.Base(path))
}

// AdaptToPlace adapts a home to its place on its first use there, and does nothing after that.
// It then calls mend, to correct whatever else names the former path. That path is "" if it
// is not known. moved is false for a copy whose original lives on. After a crash, mend may be
// called again.
func (h Home) AdaptToPlace(ctx context.Context, mend func(former string, moved bool)) error {
	if _, isHere := h.lastPlace(); isHere {
		return nil
	}
	return withLock(ctx, h.Dir, func() error {
		last, isHere := h.lastPlace()
		if isHere {
			return nil // another front was quicker
		}
		here := place{Format: format, Path: h.Dir, Inode: inodeOf(h.Dir)}
		isKnown := last.Path != ""
		isCopy := isKnown && last.Inode != here.Inode
		if isCopy {
			if err := h.separateFromOriginal(); err != nil {
				return fmt.Errorf("separate %s from %s, of which it is a copy: %w", h.Dir, last.Path, err)
			}
		}
		// A move to another file system is a copy whose original is gone.
		moved := isKnown && (!isCopy || !pathExists(last.Path))
		for _, v := range h.loadAll(keptDir, trashDir) {
			v.markLogs()
		}
		mend(last.Path, moved)
		// A full or read-only disk must not keep a user from looking or deleting.
		_ = hostfs.WriteJSON(h.path(placeFile), here)
		return nil
	})
}

// lastPlace also reports whether that place is this one, under any of its names.
func (h Home) lastPlace() (last place, isHere bool) {
	last, err := hostfs.ReadJSON[place](h.path(placeFile), format)
	if err != nil {
		return place{}, false
	}
	return last, last.Path == h.Dir || sameFile(last.Path, h.Dir)
}

// separateFromOriginal cuts the ties of a copy to its original. A copy that was made with
// hard links shares even its locks, logs and writable disks.
func (h Home) separateFromOriginal() error {
	vms := h.loadAll(keptDir, trashDir, scratchDir)
	var changedInPlace []string
	for _, dir := range []string{locksDir, logsDir, auditDir, jobsDir, viewersDir} {
		changedInPlace = append(changedInPlace, h.path(dir))
	}
	for _, v := range vms {
		changedInPlace = append(changedInPlace, v.filesChangedInPlace()...)
	}
	for _, volume := range h.Volumes() {
		if volume.Writable {
			changedInPlace = append(changedInPlace, volume.Path(volume.Disk))
		}
	}
	for _, path := range changedInPlace {
		if err := filepath.WalkDir(path, unshare); err != nil {
			return err
		}
	}
	for _, v := range vms {
		if v.Status.State.Live() || v.Status.State == api.StateCrashed {
			v.forgetSupervisor()
		}
	}
	return nil
}

// filesChangedInPlace returns the paths of the VM's locks, and of its disk if that is writable.
func (v *VM) filesChangedInPlace() (paths []string) {
	names, _ := fs.Glob(os.DirFS(v.Dir), "*.lock")
	if v.Files.Writable {
		names = append(names, v.Files.Disk, v.Files.NVRAM)
	}
	for _, name := range names {
		paths = append(paths, v.Path(name))
	}
	return paths
}

// unshare replaces a file that has another name with a copy of it. It is an fs.WalkDirFunc.
func unshare(path string, entry fs.DirEntry, err error) error {
	if err != nil || !entry.Type().IsRegular() {
		return nil //nolint:nilerr // What is not there is not shared.
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	if hasOneName(info) {
		return nil
	}
	copied := filepath.Join(filepath.Dir(path), hostfs.PartialPrefix+vm.NewID())
	if err := hostfs.Clone(path, copied); err != nil {
		return err
	}
	return hostfs.Rename(copied, path)
}

// forgetSupervisor records that the VM of a copied home does not run, although its original may.
func (v *VM) forgetSupervisor() {
	if v.Claimed() {
		return
	}
	// If this fails, the VM still reads as crashed.
	_ = v.Update(func(r *Record) {
		if r.Status.State.Live() {
			r.Status = Status{State: api.StateCrashed, Reason: "it was running when this state directory was copied"}
		}
	})
}
