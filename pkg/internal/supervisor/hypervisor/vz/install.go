//go:build (darwin && arm64 && cgo) || (vzstub && !(darwin && amd64))

package vz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// installerShutdownTimeout is how long a guest may go on after its installation.
const installerShutdownTimeout = 30 * time.Second

// progressInterval is how often the installer is asked how far it has got.
const progressInterval = 250 * time.Millisecond

func (driver) LatestImage(ctx context.Context) (string, error) {
	var url string
	err := await(ctx, func() (err error) {
		url, err = vz.GetLatestSupportedMacOSRestoreImageURL()
		return err
	})
	if err != nil {
		return "", explain(err)
	}
	return url, nil
}

func (d driver) Install(ctx context.Context, job hypervisor.Installation) (hypervisor.Installed, error) {
	// vz would overwrite the auxiliary storage of an installed system.
	for _, path := range []string{job.Disk, job.NVRAM} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return hypervisor.Installed{}, errdefs.New(api.CodeAlreadyExists,
				"%s is in the way of the installation", path)
		}
	}
	installed, err := install(ctx, thisHost(), job)
	if err != nil {
		_ = os.Remove(job.Disk)
		_ = os.Remove(job.NVRAM)
		return hypervisor.Installed{}, explain(err)
	}
	return installed, nil
}

// install may leave the disk and the NVRAM behind when it fails.
func install(ctx context.Context, host plan.Mac, job hypervisor.Installation) (hypervisor.Installed, error) {
	path, remove, err := loadablePath(job)
	if err != nil {
		return hypervisor.Installed{}, err
	}
	defer remove()
	image, err := vz.LoadMacOSRestoreImageFromPath(path)
	if err != nil {
		return hypervisor.Installed{}, err
	}
	spec, err := createGuest(host, job, image)
	if err != nil {
		return hypervisor.Installed{}, err
	}
	release := image.OperatingSystemVersion().String()
	if err := installOn(ctx, host, spec, path, release); err != nil {
		return hypervisor.Installed{}, err
	}
	return hypervisor.Installed{
		Release:       release,
		Machine:       spec.Identity.Machine,
		Model:         spec.Identity.Model,
		Provisionable: host.Provisions(release),
	}, nil
}

// createGuest makes the identity, the empty disk and the NVRAM of a guest that suits the image.
func createGuest(host plan.Mac, job hypervisor.Installation, image *vz.MacOSRestoreImage) (hypervisor.Spec, error) {
	needs := image.MostFeaturefulSupportedConfiguration()
	model := needs.HardwareModel()
	if !model.Supported() {
		return hypervisor.Spec{}, plan.HostOlderThanImage()
	}
	modelData := bytes.Clone(model.DataRepresentation())
	machineID, err := newMacMachineID()
	if err != nil {
		return hypervisor.Spec{}, err
	}
	minCPUs := int(needs.MinimumSupportedCPUCount())
	minMemoryMB := int(needs.MinimumSupportedMemorySize() >> 20)
	hardware, err := host.ForInstall(job.Hardware, minCPUs, minMemoryMB)
	if err != nil {
		return hypervisor.Spec{}, err
	}
	if err := vz.CreateDiskImage(job.Disk, int64(job.Hardware.DiskMB)<<20); err != nil {
		return hypervisor.Spec{}, err
	}
	_, err = vz.NewMacAuxiliaryStorage(job.NVRAM, vz.WithCreatingMacAuxiliaryStorage(model))
	if err != nil {
		return hypervisor.Spec{}, err
	}
	return hypervisor.Spec{
		Name:     job.Name,
		Hardware: hardware,
		Identity: vm.Identity{Machine: machineID, Model: modelData},
		NVRAM:    job.NVRAM,
		Disks:    []hypervisor.Disk{{Path: job.Disk}},
	}, nil
}

// installOn installs the restore image at imagePath on the guest of spec.
func installOn(ctx context.Context, host plan.Mac, spec hypervisor.Spec, imagePath, release string) error {
	planned, err := host.Make(spec)
	if err != nil {
		return err
	}
	m, err := newMachine(host, planned)
	if err != nil {
		return err
	}
	defer m.end(nil)
	ctx = progress.WithWarning(ctx, hypervisor.ReleaseWarning(release, host.Release))
	err = m.runInstaller(ctx, imagePath, release)
	if failure, ok := asFailure(err); ok && failure.Code == plan.CodeInstallation {
		return host.InstallationFailed(release, failure)
	}
	return explainStart(err, host, spec.Hardware)
}

// loadablePath returns a path of the image that the framework takes: one that has no
// symbolic link in it, and ends in .ipsw. remove deletes what was made for that.
func loadablePath(job hypervisor.Installation) (path string, remove func(), err error) {
	image, err := filepath.EvalSymlinks(job.Image)
	if err != nil {
		return "", nil, err
	}
	if filepath.Ext(image) == ".ipsw" {
		return image, func() {}, nil
	}
	folder, err := filepath.EvalSymlinks(filepath.Dir(job.Disk))
	if err != nil {
		return "", nil, err
	}
	link := filepath.Join(folder, vm.NewID()+".ipsw")
	if err := hostfs.Share(image, link); err != nil {
		return "", nil, fmt.Errorf("give the restore image a name that ends in .ipsw: %w", err)
	}
	return link, func() { _ = os.Remove(link) }, nil
}

// runInstaller runs the framework's installer, which starts the machine itself. Progress is
// counted in bytes, so the installer's fraction is reported as that part of the image's size.
func (m *machine) runInstaller(ctx context.Context, image, release string) error {
	info, err := os.Stat(image)
	if err != nil {
		return err
	}
	installer, err := vz.NewMacOSInstaller(m.vm, image)
	if err != nil {
		return err
	}
	step := progress.Begin(ctx, fmt.Sprintf("Installing macOS %s", release), info.Size())
	defer step.End()
	finished := make(chan error, 1)
	go func() { finished <- installer.Install(ctx) }()
	var reported int64
	for {
		select {
		case err := <-finished:
			if err != nil {
				return err
			}
			step.Add(info.Size() - reported)
			go m.watch()
			return m.awaitShutdown(ctx, installerShutdownTimeout)
		case <-time.After(progressInterval):
			done := int64(installer.FractionCompleted() * float64(info.Size()))
			step.Add(done - reported)
			reported = done
		}
	}
}

// awaitShutdown lets a guest finish its last writes and stop by itself. It cuts the
// power of one that is still on after the timeout.
func (m *machine) awaitShutdown(ctx context.Context, timeout time.Duration) error {
	select {
	case <-m.ended:
	case <-time.After(timeout):
		m.Kill()
	case <-ctx.Done():
		m.Kill()
		return context.Cause(ctx)
	}
	return m.Wait()
}
