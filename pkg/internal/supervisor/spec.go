package supervisor

import (
	"strings"

	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// spec describes the machine to the driver.
func (s *Supervisor) spec(hardware vm.Hardware, restore *hypervisor.SavedMemory) hypervisor.Spec {
	record := s.record()
	files := record.Files
	spec := hypervisor.Spec{
		Name:     record.Name,
		Hardware: hardware,
		Identity: machineIdentity(record),
		Kernel:   s.path(files.Kernel),
		Initrd:   s.path(files.Initrd),
		Cmdline:  cmdline(record.Config, hardware),
		NVRAM:    s.path(files.NVRAM),
		ISO:      s.path(files.ISO),
		Disks:    s.systemDisks(record),
		Frames:   s.uplink.frames,
		Bridge:   s.uplink.bridge,
		Console:  s.console,
		Lock:     s.claim,
		Restore:  restore,
		Shares:   shares(record.Config),
	}
	for i, volume := range s.volumeDisks() {
		spec.Disks = append(spec.Disks, hypervisor.Disk{
			Path:    volume.path(),
			Overlay: disk.IsOverlay(volume.top),
			Serial:  vm.VolumeSerial(i),
		})
	}
	return spec
}

// systemDisks returns all of the machine's disks but its volumes.
func (s *Supervisor) systemDisks(record store.Record) []hypervisor.Disk {
	files := record.Files
	disks := []hypervisor.Disk{{
		Path:    s.path(files.Disk),
		Overlay: disk.IsOverlay(files.Disk),
		Scratch: record.Role == store.Run || record.Role == store.Spare,
	}}
	for _, name := range []string{files.Modules, files.Seed} {
		if name != "" {
			disks = append(disks, hypervisor.Disk{Path: s.path(name), ReadOnly: true})
		}
	}
	for _, path := range record.Attached {
		disks = append(disks, hypervisor.Disk{Path: path, Overlay: disk.IsOverlay(path)})
	}
	return disks
}

// cmdline returns the command line for Mirage's own kernel, and "" for any other boot.
func cmdline(config vm.Config, hardware vm.Hardware) string {
	if hardware.Boot != vm.BootKernel {
		return ""
	}
	words := []string{"quiet"}
	if config.Init != "" {
		words = append(words, "mirage.init="+config.Init)
	}
	if hardware.Display != (vm.Display{}) {
		words = append(words, "mirage.display=1")
	}
	return strings.Join(words, " ")
}
