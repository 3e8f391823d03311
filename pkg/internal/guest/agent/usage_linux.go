package agent

import (
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The units of /proc/stat and of a block device's stat, on every architecture that Mirage runs.
const (
	clockTick  = 10 * time.Millisecond
	sectorSize = 512
)

// Usage reads the kernel's counters.
func (m *Linux) Usage() (wire.Usage, error) {
	const user, nice, system, irq, softIRQ = 0, 1, 2, 5, 6
	times := valueAfter(readFileOrEmpty("/proc/stat"), "cpu ")
	usage := wire.Usage{CPUTime: time.Duration(sumOfFields(times, user, nice, system, irq, softIRQ)) * clockTick}

	// Only real disks have a device. Loop and mapper devices would count the same bytes again.
	devices, err := filepath.Glob("/sys/block/*/device")
	for _, device := range devices {
		const sectorsRead, sectorsWritten = 2, 6
		counters := readFileOrEmpty(filepath.Join(filepath.Dir(device), "stat"))
		usage.DiskRead += sumOfFields(counters, sectorsRead) * sectorSize
		usage.DiskWritten += sumOfFields(counters, sectorsWritten) * sectorSize
	}
	return usage, err
}

// sumOfFields adds up some of the numbers in a line. One that is missing counts as zero.
func sumOfFields(line string, positions ...int) (sum uint64) {
	fields := strings.Fields(line)
	for _, position := range positions {
		if position < len(fields) {
			number, _ := strconv.ParseUint(fields[position], 10, 64)
			sum += number
		}
	}
	return sum
}
