package create

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkRoomForMac refuses an installation that would fill a disk, with the rest of the
// restore image's download or with the system.
func (s *Service) checkRoomForMac(image download.Size) error {
	// This estimate is meant to be low, so that nothing is refused that would fit.
	system := image.Total + image.Total/8
	home := s.Home.Dir
	cache := existingFolder(s.Home.Cache)
	switch {
	case image.Missing == 0:
		return checkRoom(home, system, "the system")
	case sameFileSystem(home, cache):
		return checkRoom(home, image.Missing+system, "the restore image and the system")
	}
	if err := checkRoom(cache, image.Missing, "the restore image"); err != nil {
		return err
	}
	return checkRoom(home, system, "the system")
}

func checkRoom(folder string, needed int64, what string) error {
	free, err := hostfs.Free(folder)
	if err != nil {
		return err
	}
	if free >= needed {
		return nil
	}
	return errdefs.New(api.CodeNoSpace, "installing macOS needs about %s for %s, and the disk of %s has %s free",
		vm.FormatBytes(needed), what, folder, vm.FormatBytes(free)).
		WithHint("Free some space; `mirage df` (host_usage) shows what Mirage uses. " +
			"Or use another disk: MIRAGE_CACHE holds downloads, and MIRAGE_HOME holds VMs.")
}

// existingFolder returns path, or the nearest of its parents if it is not made yet.
func existingFolder(path string) string {
	_, err := os.Stat(path)
	if parent := filepath.Dir(path); err != nil && parent != path {
		return existingFolder(parent)
	}
	return path
}

func sameFileSystem(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}
