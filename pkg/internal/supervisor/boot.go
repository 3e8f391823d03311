package supervisor

import (
	"errors"
	"strings"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// boot starts the machine: from its saved memory if it has one that still
// works, and otherwise from its disk, with a notice that says so.
func (s *Supervisor) boot() (err error) {
	if err := s.checkMounts(); err != nil {
		return err
	}
	before := s.record().Bundle
	if s.host, err = s.driver.Probe(s.life, before.Config.Hardware); err != nil {
		return err
	}
	notices, err := s.plugIn()
	if err != nil {
		return err
	}
	notices = append(notices, s.host.Notices...)
	if before.Memory != nil {
		if err = s.checkMemory(*before.Memory); err == nil {
			err = s.startMachine(before.Memory, notices)
		}
		// A boot would void a memory that only has to wait, as for a locked screen.
		// A scratch VM has it from a source that keeps it.
		later := errors.Is(err, hypervisor.ErrRestoreLater)
		if errors.Is(err, hypervisor.ErrRestore) && (!later || s.record().Role != store.Kept) {
			s.log.Warn("booting cold", zap.Error(err))
			_ = s.update(func(r *store.Record) { r.Status.MemoryStillGood = later })
			notices = append(notices, "Booted from the disk, because "+err.Error()+".")
			err = s.bootCold(notices)
		}
	} else {
		err = s.bootCold(notices)
	}
	if err != nil {
		// The guest never ran, so its memory is still good for another try.
		_ = s.update(func(r *store.Record) { r.Files, r.Identity, r.Memory = before.Files, before.Identity, before.Memory })
	}
	return err
}

func (s *Supervisor) startMachine(memory *vm.Memory, notices []string) error {
	record := s.record()
	// Changes to the hardware wait for the next cold boot.
	hardware := record.Config.Hardware
	if memory != nil {
		hardware = memory.Hardware
	}
	if memory == nil && record.Files.Unsynced {
		notices = append(notices, vm.UnsyncedBootNotice)
	}
	files, err := s.thaw(record, hardware)
	if err != nil {
		return err
	}
	identity, err := s.completeIdentity(record)
	if err != nil {
		return err
	}
	// The memory leaves the record before the guest can write: it fits only the
	// disk as it is now.
	err = s.update(func(r *store.Record) {
		r.Files, r.Identity, r.Memory = files, identity, nil
		r.Status.Jobs = memory.JobIDs(r.ID)
		r.Status.Driver, r.Status.Accelerator, r.Status.Hardware = s.host.Driver, s.host.Accelerator, hardware
		r.Status.Restored, r.Status.Notices, r.Status.Closed = memory != nil, notices, s.uplink.forwards.Closed()
	})
	if err != nil {
		return err
	}
	machine, err := s.startSpec(s.spec(hardware, memory))
	if err != nil {
		return err
	}
	s.machine = machine
	s.takeReport()
	s.restoreJobs(memory)
	s.log.Info("machine started", zap.String("driver", s.host.Driver), zap.String("accelerator", s.host.Accelerator),
		zap.Bool("restored", memory != nil), zap.Int("cpus", hardware.CPUs), zap.Int("memory_mb", hardware.MemoryMB))
	return nil
}

// takeReport notes how the machine's start differs from what the driver's probe announced.
func (s *Supervisor) takeReport() {
	reporter, ok := s.machine.(hypervisor.Reporter)
	if !ok {
		return
	}
	report := reporter.Report()
	s.host.Fingerprint = report.Fingerprint
	for _, notice := range report.Notices {
		s.log.Warn("the start differs from the probe", zap.String("notice", notice))
		_ = s.update(func(r *store.Record) { r.Status.Notices = append(r.Status.Notices, notice) })
	}
}

func (s *Supervisor) spec(hardware vm.Hardware, memory *vm.Memory) hypervisor.Spec {
	record := s.record()
	files := record.Files
	spec := hypervisor.Spec{
		Name: record.Name, Hardware: hardware, Identity: shownIdentity(record),
		Kernel: s.path(files.Kernel), Initrd: s.path(files.Initrd), Cmdline: cmdline(record.Config, hardware),
		NVRAM: s.path(files.NVRAM), ISO: s.path(files.ISO),
		Disks: []hypervisor.Disk{{
			Path: s.path(files.Disk), Overlay: disk.IsOverlay(files.Disk), Scratch: record.Role == store.Run || record.Role == store.Spare,
		}},
		Frames: s.uplink.frames, Bridge: s.uplink.bridge, Console: s.console, Lock: s.claim, Shares: shares(record.Config),
	}
	for _, name := range []string{files.Modules, files.Seed} {
		if name != "" {
			spec.Disks = append(spec.Disks, hypervisor.Disk{Path: s.path(name), ReadOnly: true})
		}
	}
	if record.Attached != "" {
		spec.Disks = append(spec.Disks, hypervisor.Disk{Path: record.Attached, Overlay: disk.IsOverlay(record.Attached)})
	}
	if memory != nil {
		spec.Restore = &hypervisor.SavedMemory{
			State: s.path(memory.State), RAM: s.path(memory.RAM),
			Fingerprint: memory.Fingerprint, Disposable: s.launch.FromTemplate,
		}
	}
	return spec
}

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
