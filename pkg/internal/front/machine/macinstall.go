package machine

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

// LatestMacOS stands for the newest restore image that the host can run.
const LatestMacOS = systems.Latest

// diskReleaseTimeout is how long Apple's processes may hold a disk after its installation.
const diskReleaseTimeout = time.Minute

// installMac makes a stopped VM from a restore image, on a host with that release of
// macOS. Until the installation has finished there is no VM, so a failure leaves
// nothing but the part of the download that the next try carries on from.
func (h *Host) installMac(ctx context.Context, m Medium, record store.Record, hostRelease string) (*store.VM, []string, error) {
	supervisor, err := h.supervisor(ctx)
	if err != nil {
		return nil, nil, err
	}
	apple := macinstaller.Process(supervisor)
	if m.Path == LatestMacOS || m.Download.URL == systems.Latest {
		url, err := apple.LatestImage(ctx)
		if err != nil {
			return nil, nil, err
		}
		// Apple lists no checksum. The installer checks the image's signatures.
		m.Path, m.Download = "", systems.Source{URL: url}
	}
	image, err := h.restoreImage(ctx, m, hostRelease)
	if err != nil {
		return nil, nil, err
	}
	var notices []string
	if image.Notice != "" {
		notices = append(notices, image.Notice)
	}
	stage, err := h.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	record.Files = vm.Files{Disk: disk.NewRawName(), NVRAM: vm.NewID() + ".nvram", Writable: true}
	job := hypervisor.Installation{
		Name: record.Name, Image: image.Path, Hardware: record.Config.Hardware,
		Disk: stage.Path(record.Files.Disk), NVRAM: stage.Path(record.Files.NVRAM),
	}
	installed, err := apple.Install(ctx, job)
	if err != nil {
		return nil, nil, err
	}
	// A slow release is no reason to throw a finished installation away.
	if !awaitUnlocked(ctx, job.Disk, job.NVRAM) {
		notices = append(notices, "Apple's installer still holds the disk. If the VM does not start, try again in a minute.")
	}
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	record.Source = "macOS " + installed.Release
	record.Identity = vm.Identity{Machine: installed.Machine, Model: installed.Model}
	record.Config.Mac = vm.Mac{Release: installed.Release, Provision: installed.Provisionable}
	v, claim, err := h.Home.Create(ctx, stage, record)
	if err != nil {
		return nil, nil, err
	}
	return v, notices, claim.Close()
}

// appleImageName finds the release in the name that Apple gives a restore image.
var appleImageName = regexp.MustCompile(`UniversalMac_(\d+(?:\.\d+){1,2})_`)

// restoreImage returns the medium's file, which it downloads if it must. First it checks
// that there is room to install it.
func (h *Host) restoreImage(ctx context.Context, m Medium, hostRelease string) (systems.File, error) {
	if m.Path != "" {
		info, err := os.Stat(m.Path)
		if err != nil {
			return systems.File{}, err
		}
		if !info.Mode().IsRegular() {
			return systems.File{}, errdefs.New(api.CodeInvalidArgument, "%s is not a regular file", m.Path).
				WithHint("Give --ipsw (ipsw) a whole UniversalMac IPSW, or latest.")
		}
		return systems.File{Path: m.Path}, h.checkRoomForMac(download.Size{Total: info.Size()})
	}
	// If the server fails here, Fetch has the retries, the fallback and the better error.
	if size, err := m.Download.Measure(ctx, h.Home.Cache); err == nil {
		if err := h.checkRoomForMac(size); err != nil {
			return systems.File{}, err
		}
	}
	// Only the name tells the release before the download. The installer looks inside.
	if name := appleImageName.FindStringSubmatch(m.Download.URL + m.Download.File); name != nil {
		ctx = progress.WithWarning(ctx, hypervisor.ReleaseWarning(name[1], hostRelease))
	}
	return m.Download.Fetch(ctx, h.Home.Cache)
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

// slotPause is the wait between tries for a slot. Other apps hold slots too, so
// only a try tells that one is free.
const slotPause = 3 * time.Second

// AwaitSlot calls start, and with wait calls it again for as long as the host's
// limit of two macOS guests is all that stands in its way.
func AwaitSlot(ctx context.Context, wait bool, start func() error) error {
	full := func(err error) bool { return errdefs.Is(err, api.CodeLimitExceeded) && errdefs.From(err).Retryable }
	err := start()
	if !wait || !full(err) {
		return err
	}
	defer progress.Begin(ctx, "Waiting, because "+err.Error(), 0).End()
	for ; full(err); err = start() {
		select {
		case <-time.After(slotPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return err
}
