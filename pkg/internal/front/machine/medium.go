package machine

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/diskimage"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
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
	if m.OS == api.MacOS {
		return vm.Config{Hardware: vm.Hardware{OS: m.OS, Arch: m.Arch, Boot: vm.BootMacOS, Display: vm.SystemOf(api.MacOS).Display}}
	}
	config := vm.Config{
		Hardware: vm.Hardware{OS: m.OS, Arch: m.Arch, Boot: vm.BootEFI},
		Agent:    m.OS == api.Linux && !m.ISO && !m.NoAgent,
	}
	if !config.Agent {
		// The screen is then the only way in.
		config.Display = vm.Display{Width: 1280, Height: 800}
	}
	return config
}

// CreateFromMedium makes a stopped VM. record brings all but the files.
func (h *Host) CreateFromMedium(ctx context.Context, m Medium, record store.Record) (v *store.VM, notices []string, err error) {
	// Whatever would fail after a long download should fail before it.
	if err := cmp.Or(h.Home.CheckFree(record.Name), h.CheckMounts(record.Config)); err != nil {
		return nil, nil, err
	}
	host, err := h.Probe(ctx, record.Config.Hardware)
	if err != nil {
		return nil, nil, err
	}
	if host.MacRelease != "" && m.MacWarning != "" {
		ctx = progress.WithWarning(ctx, m.MacWarning)
		notices = append(notices, m.MacWarning)
	}
	if m.OS == api.MacOS {
		v, more, err := h.installMac(ctx, m, record, host.MacRelease)
		return v, append(notices, more...), err
	}
	if m.Path == "" {
		file, err := m.Download.Fetch(ctx, h.Home.Cache)
		if err != nil {
			return nil, nil, err
		}
		if m.Path = file.Path; file.Notice != "" {
			notices = append(notices, file.Notice)
		}
	}
	v, more, err := h.createEFI(ctx, m, record)
	return v, append(notices, more...), err
}

func (h *Host) createEFI(ctx context.Context, m Medium, record store.Record) (v *store.VM, notices []string, err error) {
	stage, err := h.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	if record.Files.Seed, err = writeSeed(stage, m, record); err != nil {
		return nil, nil, err
	}
	record.Files.Disk = disk.NewRawName()
	root, size := stage.Path(record.Files.Disk), int64(record.Config.DiskMB)<<20
	if m.ISO {
		record.Files.ISO = vm.NewID() + ".iso"
		if err := m.placeISO(ctx, stage.Path(record.Files.ISO)); err != nil {
			return nil, nil, err
		}
		if provision.Autoinstalls(m.UserData) {
			notices = append(notices, provision.AutoinstallNotice(record.Name))
		}
		err = os.WriteFile(root, nil, 0o600)
	} else {
		var imported diskimage.Disk
		if imported, err = diskimage.Import(ctx, m.Path, root, size); !imported.EFI {
			notices = append(notices, "The disk has no EFI system partition, so it is unlikely to boot: Mirage has no BIOS.")
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if err := os.Truncate(root, size); err != nil {
		return nil, nil, err
	}
	v, claim, err := h.Home.Create(ctx, stage, record)
	if err != nil {
		return nil, nil, err
	}
	return v, notices, claim.Close()
}

// placeISO shares a download, which never changes, and copies a user's file.
func (m Medium) placeISO(ctx context.Context, path string) error {
	if m.Download != (systems.Source{}) {
		return hostfs.Share(m.Path, path)
	}
	return diskimage.ImportISO(ctx, m.Path, path)
}

// writeSeed returns the name of the VM's cloud-init seed, or "" if it needs none.
func writeSeed(stage *store.Stage, m Medium, record store.Record) (name string, err error) {
	seed := provision.Seed{Hostname: vm.Hostname(record.Name), UserData: m.UserData}
	if record.Config.Agent {
		if seed.Agent, err = programs.Guest(api.Linux, record.Config.Arch); err != nil {
			return "", err
		}
	} else if m.UserData == "" {
		return "", nil
	}
	name = vm.NewID() + ".iso"
	if err := seed.Write(stage.Path(name)); err != nil {
		return "", fmt.Errorf("write the cloud-init seed: %w", err)
	}
	return name, nil
}

// Eject takes the ISO out of a VM for good. Without one it does nothing.
func (h *Host) Eject(ctx context.Context, v *store.VM) error {
	forget := func(r *store.Record) { r.Files.ISO = "" }
	if v.Files.ISO == "" {
		return v.Err
	}
	return h.either(ctx, v,
		func() error {
			if v.Memory != nil {
				return errdefs.New(api.CodeWrongState, "%s is suspended with the ISO in its drive", v.Name).
					WithHint("Resume it with `mirage start %s` (vm_start), and eject then.", v.Name)
			}
			defer v.Tidy()
			return v.Update(forget)
		},
		func(supervisor *control.Client) error {
			if err := supervisor.Eject(ctx); err != nil {
				return err
			}
			if err := v.Update(forget); err != nil {
				return err
			}
			return supervisor.Reconfigure(ctx)
		})
}
