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
func (s *Supervisor) saveMemory(ctx context.Context, saver hypervisor.Saver, dir string) (_ *vm.Memory, err error) {
	id := vm.NewID()
	memory := &vm.Memory{State: id + ".state", RAM: id + ".ram", Fingerprint: s.host.Fingerprint, Hardware: s.record().Status.Hardware}
	memory.Network = s.uplink.memory()
	if memory.Jobs, err = s.saveJobs(); err != nil {
		return nil, err
	}
	to := hypervisor.SavedMemory{State: filepath.Join(dir, memory.State), RAM: filepath.Join(dir, memory.RAM)}
	if err := saver.Save(ctx, to); err != nil {
		return nil, err
	}
	if _, err := os.Stat(to.RAM); err != nil {
		memory.RAM = ""
	}
	memory.StateSize, memory.StateSum, err = summarize(to.State)
	return memory, err
}

// checkMemory refuses a saved memory that a hypervisor would misread.
func (s *Supervisor) checkMemory(memory vm.Memory) error {
	if memory.Fingerprint != s.host.Fingerprint && !slices.Contains(s.host.OtherFingerprints, memory.Fingerprint) {
		return fmt.Errorf("%w: the hypervisor or the host has changed since it was saved", hypervisor.ErrRestore)
	}
	if memory.Network.Bridged != (s.uplink.bridge != "") {
		return fmt.Errorf("%w: the VM has joined or left a bridge since it was saved", hypervisor.ErrRestore)
	}
	size, sum, err := summarize(s.path(memory.State))
	whole := err == nil && size == memory.StateSize && sum == memory.StateSum
	if whole && memory.RAM != "" {
		info, err := os.Stat(s.path(memory.RAM))
		whole = err == nil && info.Size() == int64(memory.Hardware.MemoryMB)<<20
	}
	if !whole {
		return fmt.Errorf("%w: its files are damaged", hypervisor.ErrRestore)
	}
	return nil
}

func summarize(path string) (size int64, sum string, err error) {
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
