package supervisor

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// summedBytes bounds the checksum. It covers QEMU's device state whole, and the
// start of a state file that holds the RAM too.
const summedBytes = 8 << 20

// saveMemory saves a paused machine's memory into dir.
func (s *Supervisor) saveMemory(
	ctx context.Context, saver hypervisor.Saver, dir string,
) (*vm.Memory, error) {
	id := vm.NewID()
	memory := &vm.Memory{
		State:       id + ".state",
		RAM:         id + ".ram",
		Fingerprint: s.driverInfo.Fingerprint,
		Hardware:    s.record().Status.Hardware,
		Network:     s.uplink.memory(),
	}
	var err error
	memory.Jobs, err = s.saveJobs()
	if err != nil {
		return nil, err
	}
	to := hypervisor.SavedMemory{
		State: filepath.Join(dir, memory.State),
		RAM:   filepath.Join(dir, memory.RAM),
	}
	if err := saver.Save(ctx, to); err != nil {
		return nil, err
	}
	if _, err := os.Stat(to.RAM); err != nil {
		memory.RAM = "" // This driver keeps the RAM in the state file.
	}
	memory.StateSize, memory.StateSum, err = sizeAndChecksum(to.State)
	return memory, err
}

// checkMemory refuses a saved memory that a hypervisor would misread.
func (s *Supervisor) checkMemory(memory vm.Memory) error {
	compatible := memory.Fingerprint == s.driverInfo.Fingerprint ||
		slices.Contains(s.driverInfo.OtherFingerprints, memory.Fingerprint)
	if !compatible {
		return fmt.Errorf("%w: the hypervisor or the host has changed since it was saved",
			hypervisor.ErrRestore)
	}
	if memory.Network.Bridged != (s.uplink.bridge != "") {
		return fmt.Errorf("%w: the VM has joined or left a bridge since it was saved",
			hypervisor.ErrRestore)
	}
	if !s.memoryFilesIntact(memory) {
		return fmt.Errorf("%w: its files are damaged", hypervisor.ErrRestore)
	}
	return nil
}

func (s *Supervisor) memoryFilesIntact(memory vm.Memory) bool {
	size, sum, err := sizeAndChecksum(s.path(memory.State))
	if err != nil || size != memory.StateSize || sum != memory.StateSum {
		return false
	}
	if memory.RAM == "" {
		return true
	}
	info, err := os.Stat(s.path(memory.RAM))
	return err == nil && info.Size() == int64(memory.Hardware.MemoryMB)<<20
}

func sizeAndChecksum(path string) (size int64, sum string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer file.Close()
	hash := crc32.NewIEEE()
	if _, err := io.Copy(hash, io.LimitReader(file, summedBytes)); err != nil {
		return 0, "", err
	}
	size, err = file.Seek(0, io.SeekEnd)
	return size, fmt.Sprintf("crc32:%08x", hash.Sum32()), err
}
