package create

import (
	"context"
	"os"
	"regexp"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/macinstaller"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// diskReleaseTimeout is how long Apple's processes may hold a disk after its installation.
const diskReleaseTimeout = time.Minute

// installMac makes a stopped VM from a restore image, on a host with that release of
// macOS. Until the installation has finished there is no VM, so a failure leaves
// nothing but the part of the download that the next try carries on from.
func (s *Service) installMac(
	ctx context.Context, medium Medium, record store.Record, hostRelease string,
) (v *store.VM, notices []string, err error) {
	supervisorPath, err := s.Spawner.SupervisorPath(ctx)
	if err != nil {
		return nil, nil, err
	}
	installer := macinstaller.Process(supervisorPath)
	if medium.Path == api.LatestMacOS || medium.Download.URL == systems.Latest {
		url, err := installer.LatestImage(ctx)
		if err != nil {
			return nil, nil, err
		}
		// Apple lists no checksum. The installer checks the image's signatures.
		medium.Download = systems.Source{URL: url}
		medium.Path = ""
	}
	restoreImage, err := s.getRestoreImage(ctx, medium, hostRelease)
	if err != nil {
		return nil, nil, err
	}
	if restoreImage.Notice != "" {
		notices = append(notices, restoreImage.Notice)
	}
	v, more, err := s.runInstaller(ctx, installer, restoreImage.Path, record)
	if err != nil {
		return nil, nil, err
	}
	return v, append(notices, more...), nil
}

func (s *Service) runInstaller(
	ctx context.Context, installer macinstaller.Process, restoreImage string, record store.Record,
) (v *store.VM, notices []string, err error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	record.Files = vm.Files{Disk: disk.NewRawName(), NVRAM: vm.NewID() + ".nvram", Writable: true}
	installation := hypervisor.Installation{
		Name:     record.Name,
		Image:    restoreImage,
		Hardware: record.Config.Hardware,
		Disk:     stage.Path(record.Files.Disk),
		NVRAM:    stage.Path(record.Files.NVRAM),
	}
	installed, err := installer.Install(ctx, installation)
	if err != nil {
		return nil, nil, err
	}
	// Files that are still held are no reason to throw a finished installation away.
	if !awaitUnlocked(ctx, installation.Disk, installation.NVRAM) {
		notices = append(notices,
			"Apple's installer still holds the disk. If the VM does not start, try again in a minute.")
	}
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	record.Source = "macOS " + installed.Release
	record.Identity = vm.Identity{Machine: installed.Machine, Model: installed.Model}
	record.Config.Mac = vm.Mac{Release: installed.Release, Provision: installed.Provisionable}
	v, claim, err := s.Home.Create(ctx, stage, record)
	if err != nil {
		return nil, nil, err
	}
	return v, notices, claim.Close()
}

// appleImageName finds the release in the name that Apple gives a restore image.
var appleImageName = regexp.MustCompile(`UniversalMac_(\d+(?:\.\d+){1,2})_`)

// getRestoreImage returns the medium's file, which it downloads if it must. First it checks
// that there is room to install it.
func (s *Service) getRestoreImage(ctx context.Context, medium Medium, hostRelease string) (systems.File, error) {
	if medium.Path != "" {
		return systems.File{Path: medium.Path}, s.checkLocalRestoreImage(medium.Path)
	}
	// If the server fails here, Fetch has the retries, the fallback and the better error.
	if size, err := medium.Download.Measure(ctx, s.Downloads); err == nil {
		if err := s.checkRoomForMac(size); err != nil {
			return systems.File{}, err
		}
	}
	// Only the name tells the release before the download. The installer looks inside.
	if match := appleImageName.FindStringSubmatch(medium.Download.URL + medium.Download.File); match != nil {
		ctx = progress.WithWarning(ctx, hypervisor.ReleaseWarning(match[1], hostRelease))
	}
	return medium.Download.Fetch(ctx, s.Downloads)
}

func (s *Service) checkLocalRestoreImage(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errdefs.New(api.CodeInvalidArgument, "%s is not a regular file", path).
			WithHint("Give --ipsw (ipsw) a whole UniversalMac IPSW, or latest.")
	}
	return s.checkRoomForMac(download.Size{Total: info.Size()})
}

// awaitUnlocked reports whether the files were let go in time. A guest runs in a process of
// Apple's, which can outlive the installer, and a clone would miss what it still writes.
func awaitUnlocked(ctx context.Context, paths ...string) bool {
	ctx, cancel := context.WithTimeout(ctx, diskReleaseTimeout)
	defer cancel()
	for _, path := range paths {
		lock, err := hostfs.Lock(ctx, path)
		if err != nil {
			return false
		}
		_ = lock.Close()
	}
	return true
}
