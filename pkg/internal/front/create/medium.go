package create

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/diskimage"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Medium is a disk, an installer or a restore image whose system boots by itself.
type Medium struct {
	OS   api.OS
	Arch api.Arch
	// ISO says that it is an installer, which gets an empty disk to fill.
	ISO bool
	// Path is a file of the user's. Without it, the file comes from Download.
	Path     string
	Download systems.Source
	// UserData is for cloud-init.
	UserData string
	// NoAgent leaves the agent out of a disk's seed.
	NoAgent bool
	// MacWarning is what a Mac's user should know before the download.
	MacWarning string
}

// Config returns what a VM inherits from the medium.
func (m Medium) Config() vm.Config {
	system := vm.SystemOf(m.OS)
	config := vm.Config{
		Hardware: vm.Hardware{OS: m.OS, Arch: m.Arch, Boot: system.Boot, Display: system.Display},
		// Cloud-init installs it from the seed, at the first boot of a disk.
		Agent: system.HasAgent() && system.RunsCloudInit && !m.ISO && !m.NoAgent,
	}
	if !config.Agent {
		// The screen is then the only way in.
		config.Display = cmp.Or(config.Display, vm.Display{Width: 1280, Height: 800})
	}
	return config
}

// FromMedium makes a stopped VM. record has all but the files.
func (s *Service) FromMedium(
	ctx context.Context, medium Medium, record store.Record,
) (v *store.VM, notices []string, err error) {
	if err := s.checkRecord(record); err != nil {
		return nil, nil, err
	}
	probed, err := s.Spawner.Probe(ctx, record.Config.Hardware)
	if err != nil {
		return nil, nil, err
	}
	hostIsMac := probed.MacRelease != ""
	if hostIsMac && medium.MacWarning != "" {
		ctx = progress.WithWarning(ctx, medium.MacWarning)
		notices = append(notices, medium.MacWarning)
	}
	if vm.SystemOf(medium.OS).InstalledByHypervisor {
		v, more, err := s.installMac(ctx, medium, record, probed.MacRelease)
		return v, append(notices, more...), err
	}
	if medium.Path == "" {
		file, err := medium.Download.Fetch(ctx, s.Downloads)
		if err != nil {
			return nil, nil, err
		}
		medium.Path = file.Path
		if file.Notice != "" {
			notices = append(notices, file.Notice)
		}
	}
	v, more, err := s.createEFI(ctx, medium, record)
	return v, append(notices, more...), err
}

// createEFI makes a VM that boots by EFI, from a medium whose file is on this host.
func (s *Service) createEFI(
	ctx context.Context, medium Medium, record store.Record,
) (v *store.VM, notices []string, err error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	record.Files.Seed, err = writeSeed(stage, medium, record)
	if err != nil {
		return nil, nil, err
	}
	record.Files.Disk = disk.NewRawName()
	if medium.ISO {
		record.Files.ISO = vm.NewID() + ".iso"
		notices, err = placeInstaller(ctx, stage, medium, record)
	} else {
		notices, err = placeDisk(ctx, stage, medium, record)
	}
	if err != nil {
		return nil, nil, err
	}
	if err := os.Truncate(stage.Path(record.Files.Disk), diskBytes(record)); err != nil {
		return nil, nil, err
	}
	v, claim, err := s.Home.Create(ctx, stage, record)
	if err != nil {
		return nil, nil, err
	}
	return v, notices, claim.Close()
}

func diskBytes(record store.Record) int64 { return int64(record.Config.DiskMB) << 20 }

// placeInstaller puts the ISO and an empty disk in the stage.
func placeInstaller(
	ctx context.Context, stage *store.Stage, medium Medium, record store.Record,
) (notices []string, err error) {
	if err := placeISO(ctx, medium, stage.Path(record.Files.ISO)); err != nil {
		return nil, err
	}
	if provision.Autoinstalls(medium.UserData) {
		notices = append(notices, provision.AutoinstallNotice(record.Name))
	}
	return notices, os.WriteFile(stage.Path(record.Files.Disk), nil, 0o600)
}

// placeISO shares a download, which never changes, and copies a user's file.
func placeISO(ctx context.Context, medium Medium, path string) error {
	if medium.Download != (systems.Source{}) {
		return hostfs.Share(medium.Path, path)
	}
	return diskimage.ImportISO(ctx, medium.Path, path)
}

// placeDisk puts a raw copy of the medium in the stage.
func placeDisk(
	ctx context.Context, stage *store.Stage, medium Medium, record store.Record,
) (notices []string, err error) {
	imported, err := diskimage.Import(ctx, medium.Path, stage.Path(record.Files.Disk), diskBytes(record))
	if err != nil {
		return nil, err
	}
	if !imported.EFI {
		notices = append(notices,
			"The disk has no EFI system partition, so it is unlikely to boot: Mirage has no BIOS.")
	}
	return notices, nil
}

// writeSeed returns the name of the VM's cloud-init seed, or "" if it needs none.
func writeSeed(stage *store.Stage, medium Medium, record store.Record) (name string, err error) {
	if !record.Config.Agent && medium.UserData == "" {
		return "", nil
	}
	seed := provision.Seed{Hostname: vm.Hostname(record.Name), UserData: medium.UserData}
	if record.Config.Agent {
		seed.Agent, err = programs.Guest(api.Linux, record.Config.Arch)
		if err != nil {
			return "", err
		}
	}
	name = vm.NewID() + ".iso"
	if err := seed.Write(stage.Path(name)); err != nil {
		return "", fmt.Errorf("write the cloud-init seed: %w", err)
	}
	return name, nil
}
