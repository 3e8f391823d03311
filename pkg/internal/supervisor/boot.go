package supervisor

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// boot starts the machine: from its saved memory if it has one that still
// works, and otherwise from its disk, with a notice that says so.
func (s *Supervisor) boot() error {
	if err := s.checkMounts(); err != nil {
		return err
	}
	before := s.record().Bundle
	var err error
	s.driverInfo, err = s.driver.Probe(s.life, before.Config.Hardware)
	if err != nil {
		return err
	}
	if err := s.takeVolumes(); err != nil {
		return err
	}
	notices, err := s.startUplink()
	if err != nil {
		return err
	}
	notices = append(notices, s.driverInfo.Notices...)
	memoryFitsVolumes := before.Memory != nil && s.checkVolumes() == nil
	if before.Memory != nil {
		err = s.restoreOrBootCold(before.Memory, notices)
	} else {
		err = s.bootCold(notices)
	}
	if err != nil {
		// The guest never ran, so its memory is still good for another try.
		_ = s.update(func(r *store.Record) {
			r.Files = before.Files
			r.Identity = before.Identity
			r.Memory = before.Memory
			r.VolumeDisks = before.VolumeDisks
		})
		if memoryFitsVolumes {
			s.refreezeVolumes(before)
		}
	}
	return err
}

// restoreOrBootCold starts the machine from a saved memory, or from its disk if the
// hypervisor cannot use that memory.
func (s *Supervisor) restoreOrBootCold(memory *vm.Memory, notices []string) error {
	err := s.restore(memory, notices)
	if !errors.Is(err, hypervisor.ErrRestore) {
		return err
	}
	// Some restores fail only for now, as while a Mac's screen is locked. A cold boot would
	// change the disk and so spoil that memory, which is a kept VM's only copy. A scratch
	// VM can boot, because its source still has the memory.
	temporary := errors.Is(err, hypervisor.ErrRestoreLater)
	if temporary && s.record().Role == store.Kept {
		return err
	}
	s.log.Warn("booting cold", zap.Error(err))
	s.home.FlatImages().Remove(memory) // it may be the cause
	_ = s.update(func(r *store.Record) { r.Status.MemoryStillGood = temporary })
	return s.bootCold(append(notices, "Booted from the disk, because "+err.Error()+"."))
}

func (s *Supervisor) restore(memory *vm.Memory, notices []string) error {
	if err := s.checkMemory(memory); err != nil {
		return err
	}
	if err := s.checkVolumes(); err != nil {
		return err
	}
	return s.startMachine(memory, notices)
}

// startMachine makes the disk writable and starts the hypervisor. memory is nil for a cold boot.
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
	restore, err := s.openMemory(memory)
	if err != nil {
		return err
	}
	files, err := s.thaw(record, hardware)
	if err != nil {
		return err
	}
	volumeDisks, err := s.thawVolumes(record, memory != nil)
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
		r.Files = files
		r.VolumeDisks = volumeDisks
		r.Identity = identity
		r.Memory = nil
		r.Status.Jobs = memory.JobIDs(r.ID)
		r.Status.Services = memory.ServiceStatuses()
		r.Status.Driver = s.driverInfo.Driver
		r.Status.Accelerator = s.driverInfo.Accelerator
		r.Status.Hardware = hardware
		r.Status.Restored = memory != nil
		r.Status.Notices = notices
		r.Status.Closed = s.uplink.forwards.Closed()
	})
	if err != nil {
		return err
	}
	machine, err := s.startHypervisor(s.spec(hardware, restore))
	if err != nil {
		return err
	}
	s.machine = machine
	s.noteStartReport()
	s.restoreJobs(memory)
	s.setUpServices(memory)
	s.log.Info("machine started",
		zap.String("driver", s.driverInfo.Driver),
		zap.String("accelerator", s.driverInfo.Accelerator),
		zap.Bool("restored", memory != nil),
		zap.Int("cpus", hardware.CPUs),
		zap.Int("memory_mb", hardware.MemoryMB))
	return nil
}

// noteStartReport notes how the machine's start differs from what the driver's probe announced.
func (s *Supervisor) noteStartReport() {
	reporter, ok := s.machine.(hypervisor.Reporter)
	if !ok {
		return
	}
	report := reporter.Report()
	s.driverInfo.Fingerprint = report.Fingerprint
	for _, notice := range report.Notices {
		s.log.Warn("the start differs from the probe", zap.String("notice", notice))
		_ = s.update(func(r *store.Record) { r.Status.Notices = append(r.Status.Notices, notice) })
	}
}

// hypervisorStartTimeout leaves room to read a large memory back from a slow disk.
const hypervisorStartTimeout = 10 * time.Minute

// bootCold boots from the disk. A macOS fork shares its source's MAC address, because
// their saved memory needs it. If the other of the two is running, this one takes a new
// address and tries again.
func (s *Supervisor) bootCold(notices []string) error {
	if err := s.renewInitrd(); err != nil {
		notices = append(notices, keptAgentNotice(err))
	}
	err := s.startMachine(nil, notices)
	if !errors.Is(err, hypervisor.ErrIdentityInUse) {
		return err
	}
	err = s.update(func(r *store.Record) { r.Identity.MAC = macFrom(vm.NewID()) })
	if err != nil {
		return err
	}
	return s.startMachine(nil, notices)
}

// startHypervisor has the driver start the machine. A boot that provisions macOS is also
// given the account to create.
func (s *Supervisor) startHypervisor(spec hypervisor.Spec) (hypervisor.Machine, error) {
	record := s.record()
	if record.Provisioning() {
		admin, err := account.Read(s.path(record.Files.Password))
		if err != nil {
			return nil, err
		}
		spec.Account = &admin
	}
	stuck := errdefs.New(api.CodeBootFailed,
		"the hypervisor did not start %s within %s", record.Name, hypervisorStartTimeout)
	ctx, cancel := context.WithTimeoutCause(s.life, hypervisorStartTimeout, stuck)
	defer cancel()
	machine, err := s.driver.Start(ctx, spec)
	if err != nil && errors.Is(context.Cause(ctx), stuck) {
		return nil, stuck
	}
	if err == nil && record.Config.Mac.Provision && record.Files.Password == "" {
		// macOS can be provisioned only at its first boot, and this was it. If the update
		// fails, prep finds that out when its wait for the guest ends.
		_ = s.update(func(r *store.Record) { r.Config.Mac.Provision = false })
	}
	return machine, err
}
