package spawn

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// diskReserve is the free space below which no VM starts.
const diskReserve = 64 << 20

// Admission waits until a VM may start, or refuses it. A fleet uses it to book room.
type Admission func(context.Context, *store.VM) error

// admit refuses a VM that the host has no room for. Guests take memory only as
// they use it, so the test is that this one could fill its own right now, not
// that all could at once.
func (s *Service) admit(ctx context.Context, v *store.VM) error {
	// A spare starts once its call is over, so there is no caller to book room for it.
	if s.Admission != nil && v.Role != store.Spare {
		if err := s.Admission(ctx, v); err != nil {
			return err
		}
	}
	if available := AvailableMemoryMB(); available > 0 && v.Config.MemoryMB > available {
		return errdefs.New(api.CodeLimitExceeded, "the VM needs %s of memory, and the host has %s available",
			vm.FormatBytes(int64(v.Config.MemoryMB)<<20), vm.FormatBytes(int64(available)<<20)).
			WithHint("Give it less with --memory (memory_mb), or stop another VM.")
	}
	if free, err := hostfs.Free(v.Dir); err == nil && free < diskReserve {
		return errdefs.New(api.CodeNoSpace, "only %s is free in %s, and a VM needs %s to start",
			vm.FormatBytes(free), s.Home.Dir, vm.FormatBytes(diskReserve)).
			WithHint("See what takes the space with `mirage df` (host_usage), " +
				"and free some with `mirage purge` (vm_purge) or `mirage prune` (host_prune).")
	}
	return nil
}

// AvailableMemoryMB returns the memory that a new VM could have. macOS compresses
// and swaps on demand and gives no such figure, so there it is all of it.
func AvailableMemoryMB() int {
	meminfo, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(meminfo), "MemAvailable:")
	var kb int
	if _, err := fmt.Sscan(rest, &kb); err != nil {
		return config.HostMemoryMB()
	}
	return kb >> 10
}
