package store

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const placeFile = "place.json"

// place is where a home was last used. A move changes the path, and a copy changes the
// folder's inode as well.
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

// Arrive does what a home needs on its first use in a new place, and nothing after that.
// follow mends what names the former place, which is "" if it is not known. moved says
// that this is no copy of a home that lives on. A crash may repeat the call.
func (h Home) Arrive(ctx context.Context, follow func(former string, moved bool)) error {
	if _, arrived := h.lastPlace(); arrived {
		return nil
	}
	return withLock(ctx, h.Dir, func() error {
		last, arrived := h.lastPlace()
		if arrived {
			return nil
		}
		here := place{Format: format, Path: h.Dir, Inode: inodeOf(h.Dir)}
		if last.Path != "" && last.Inode != here.Inode {
			if err := h.separate(); err != nil {
				return fmt.Errorf("separate %s from %s, of which it is a copy: %w", h.Dir, last.Path, err)
			}
		}
		// A move to another file system is a copy whose original is gone.
		moved := last.Path != "" && (last.Inode == here.Inode || inodeOf(last.Path) == 0)
		for _, v := range append(h.loadAll("vms"), h.loadAll("trash")...) {
			v.markLogs()
		}
		follow(last.Path, moved)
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

// separate cuts the ties of a copy to its original. A copy that was made with hard links
// shares even its locks, logs and writable disks.
func (h Home) separate() error {
	changing := []string{h.LockDir(), h.path("logs"), h.path("audit"), h.path("jobs"), h.path("viewers")}
	vms := append(append(h.loadAll("vms"), h.loadAll("trash")...), h.Scratch()...)
	for _, v := range vms {
		names, _ := fs.Glob(os.DirFS(v.Dir), "*.lock")
		if v.Files.Writable {
			names = append(names, v.Files.Disk, v.Files.NVRAM)
		}
		for _, name := range names {
			changing = append(changing, v.Path(name))
		}
	}
	for _, path := range changing {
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

// unshare replaces a file that has another name with a copy of it.
func unshare(path string, entry fs.DirEntry, err error) error {
	if err != nil || !entry.Type().IsRegular() {
		return nil //nolint:nilerr // What is not there is not shared.
	}
	info, err := entry.Info()
	if err != nil || info.Sys().(*syscall.Stat_t).Nlink == 1 {
		return err
	}
	copied := filepath.Join(filepath.Dir(path), ".partial-"+vm.NewID())
	if err := hostfs.Clone(path, copied); err != nil {
		return err
	}
	return hostfs.Rename(copied, path)
}

// forgetSupervisor records that the VM of a copied home does not run, although its original may.
func (v *VM) forgetSupervisor() {
	if hostfs.Held(v.Path(claimFile)) {
		return
	}
	// If this fails, the VM still reads as crashed.
	_ = v.Update(func(r *Record) {
		if r.Status.State.Live() {
			r.Status = Status{State: api.StateCrashed, Reason: "it was running when this state directory was copied"}
		}
	})
}

func inodeOf(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
