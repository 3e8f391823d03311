package qemu

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var _ hypervisor.Meter = (*machine)(nil)

// blockStats is one drive in the reply to query-blockstats.
type blockStats struct {
	Stats struct {
		Read    uint64 `json:"rd_bytes"`
		Written uint64 `json:"wr_bytes"`
	} `json:"stats"`
}

// Usage has the disks' bytes from QEMU, and the rest from /proc on a host that has it.
func (m *machine) Usage(ctx context.Context) vm.Usage {
	var usage vm.Usage
	if drives, err := query[[]blockStats](ctx, m.monitor, "query-blockstats", nil); err == nil {
		usage.Disk = &vm.Transfer{}
		for _, drive := range drives {
			usage.Disk.In += drive.Stats.Read
			usage.Disk.Out += drive.Stats.Written
		}
	}
	// This comes last, so that the time is that of the moment of the reply.
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.process.cmd.Process.Pid))
	if cpuTime, pages, ok := parseProcessStat(string(stat)); ok {
		usage.CPUTime = &cpuTime
		usage.HostMemory = new(pages * uint64(os.Getpagesize()))
	}
	return usage
}

// parseProcessStat reads /proc/PID/stat.
func parseProcessStat(stat string) (cpuTime time.Duration, residentPages uint64, ok bool) {
	// The fields count from the one after the program's name, which may hold any character.
	const userTicks, systemTicks, resident = 11, 12, 21
	const tick = 10 * time.Millisecond
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= resident {
		return 0, 0, false
	}
	number := func(field int) uint64 {
		value, _ := strconv.ParseUint(fields[field], 10, 64) // the kernel has written it
		return value
	}
	return time.Duration(number(userTicks)+number(systemTicks)) * tick, number(resident), true
}
