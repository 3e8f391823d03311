package machine

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/internal/disk"
	"github.com/mirage/mirage/pkg/internal/download"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/macos/installer"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/systems"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// LatestMacOS stands for the newest restore image that the host can run.
const LatestMacOS = systems.Latest

// installMac makes a stopped VM from a restore image, which is a path or
// LatestMacOS. Until the installation has finished there is no VM, so a failure
// leaves nothing but the part of the download that the next try carries on from.
func (h *Host) installMac(ctx context.Context, record store.Record, image string) (*store.VM, error) {
	supervisor, err := h.supervisor(ctx)
	if err != nil {
		return nil, err
	}
	apple := installer.Process(supervisor)
	if image == LatestMacOS {
		url, err := apple.LatestImage(ctx)
		if err != nil {
			return nil, err
		}
		// Apple lists no checksum. The installer checks the image's signatures.
		if image, err = download.File(ctx, h.Home.Cache, download.Request{URL: url}); err != nil {
			return nil, err
		}
	}
	stage, err := h.Home.Stage()
	if err != nil {
		return nil, err
	}
	defer stage.Discard()
	record.Files = vm.Files{Disk: disk.NewRawName(), NVRAM: vm.NewID() + ".nvram", Writable: true}
	installed, err := apple.Install(ctx, hypervisor.Installation{
		Name: record.Name, Image: image, Hardware: record.Config.Hardware,
		Disk: stage.Path(record.Files.Disk), NVRAM: stage.Path(record.Files.NVRAM),
	})
	if err != nil {
		return nil, err
	}
	record.Source = "macOS " + installed.Release
	record.Identity = vm.Identity{Machine: installed.Machine, Model: installed.Model}
	record.Config.Mac = vm.Mac{Release: installed.Release, Provision: installed.Provisionable}
	v, claim, err := h.Home.Create(ctx, stage, record)
	if err != nil {
		return nil, err
	}
	return v, claim.Close()
}

// slotPause is the wait between tries for a slot. Other apps hold slots too, so
// only a try tells that one is free.
const slotPause = 3 * time.Second

// AwaitSlot calls start, and with wait calls it again for as long as the host's
// limit of two macOS guests is all that stands in its way.
func AwaitSlot(ctx context.Context, wait bool, start func() error) error {
	full := func(err error) bool { return errdefs.Is(err, errdefs.LimitExceeded) && errdefs.From(err).Retryable }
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
