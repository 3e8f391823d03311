package supervisor

import (
	"os"
	"path/filepath"
	"syscall"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// thaw returns the VM's files with a disk and an NVRAM that the guest may write,
// grown to the hardware's size. It never changes a frozen file.
func (s *Supervisor) thaw(record store.Record, hardware vm.Hardware) (vm.Files, error) {
	files := record.Files
	size, err := disk.Size(s.path(files.Disk))
	if err != nil {
		return files, err
	}
	// A front that is reading a stopped VM's disk has a link to it, and has not frozen it.
	// A helper's disk has another link so that its front gets what it writes.
	if record.Role != store.Helper && hasOtherLink(s.path(files.Disk)) {
		files.Writable = false
	}
	grown := max(size, int64(hardware.DiskMB)<<20)
	switch {
	case !s.driverInfo.Overlays:
		files.Disk, err = s.thawRaw(s.launch.Dir, files, grown)
	case !files.Writable || !disk.IsOverlay(files.Disk) || grown > size:
		files.Disk, err = s.thawOverlay(s.launch.Dir, files.Disk, grown, record.Role == store.Kept)
	}
	if err != nil {
		return files, err
	}
	if hardware.Boot != vm.BootKernel && (files.NVRAM == "" || !files.Writable) {
		frozen := files.NVRAM
		files.NVRAM = vm.NewID() + ".nvram"
		if frozen != "" {
			err = hostfs.Clone(s.path(frozen), s.path(files.NVRAM))
		}
	}
	files.Writable = true
	files.Unsynced = false
	return files, err
}

func hasOtherLink(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// thawRaw returns the name of a writable raw disk of that size in dir. A frozen one is cloned.
func (s *Supervisor) thawRaw(dir string, files vm.Files, size int64) (string, error) {
	if disk.IsOverlay(files.Disk) {
		return "", errdefs.New(api.CodeUnsupported,
			"this disk is a qcow2 chain, which %s cannot read", s.driverInfo.Driver).
			WithHint("Move VMs between kinds of host with `mirage export` (vm_export) and `mirage import` (vm_import).")
	}
	name := files.Disk
	if !files.Writable {
		name = disk.NewRawName()
		if err := hostfs.Clone(filepath.Join(dir, files.Disk), filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	return name, os.Truncate(filepath.Join(dir, name), size)
}

// thawOverlay returns the name of a new overlay on a frozen disk in dir. Only a durable one is
// worth the time to merge a long chain and to flush the file.
func (s *Supervisor) thawOverlay(dir, frozen string, size int64, durable bool) (string, error) {
	name := disk.NewOverlayName()
	path := filepath.Join(dir, name)
	if !durable {
		return name, disk.NewOverlay(path, frozen, size)
	}
	base, err := disk.MergeIfDeeper(s.life, dir, frozen, overdueDepth)
	if err != nil {
		s.log.Warn(longChainWarning, zap.Error(err))
		base = frozen
	}
	if err := disk.NewOverlay(path, base, size); err != nil {
		return "", err
	}
	return name, hostfs.Sync(path)
}

// overdueDepth is the depth at which a start waits for a merge. A chain gets this deep only if its
// VM keeps ending before the merge in the background does.
const overdueDepth = disk.MaxDepth + 8
