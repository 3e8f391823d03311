package agent

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ebitengine/purego"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Usage asks the kernel for the processors' time, and the I/O registry for the disks' bytes.
func (*MacOS) Usage() (wire.Usage, error) {
	busy, err := busyTime()
	if err != nil {
		return wire.Usage{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	ioreg := exec.CommandContext(ctx, "/usr/sbin/ioreg", "-r", "-c", "IOBlockStorageDriver", "-d", "1", "-w", "0")
	drivers, err := ioreg.Output()
	if err != nil {
		return wire.Usage{}, fmt.Errorf("ioreg: %w", err)
	}
	return wire.Usage{
		CPUTime:     busy,
		DiskRead:    sumAfter(string(drivers), `"Bytes (Read)"=`),
		DiskWritten: sumAfter(string(drivers), `"Bytes (Write)"=`),
	}, nil
}

// sumAfter adds up the numbers that follow key.
func sumAfter(text, key string) (sum uint64) {
	for _, rest := range strings.Split(text, key)[1:] {
		digits := strings.TrimSuffix(rest, strings.TrimLeft(rest, "0123456789"))
		number, _ := strconv.ParseUint(digits, 10, 64)
		sum += number
	}
	return sum
}

// cpuLoad is the kernel's struct host_cpu_load_info, in hundredths of a second.
type cpuLoad struct{ User, System, Idle, Nice uint32 }

// machHost calls the kernel about the machine as a whole. No sysctl has the processors' time.
type machHost struct {
	port       uint32
	statistics func(port uint32, flavor int32, into *cpuLoad, words *uint32) int32
}

var openMachHost = sync.OnceValues(func() (machHost, error) {
	var host machHost
	library, err := purego.Dlopen("/usr/lib/libSystem.B.dylib", purego.RTLD_LAZY)
	if err != nil {
		return host, err
	}
	var hostSelf func() uint32
	purego.RegisterLibFunc(&hostSelf, library, "mach_host_self")
	purego.RegisterLibFunc(&host.statistics, library, "host_statistics")
	host.port = hostSelf()
	return host, nil
})

func busyTime() (time.Duration, error) {
	const hostCPULoadInfo = 3
	host, err := openMachHost()
	if err != nil {
		return 0, err
	}
	var load cpuLoad
	words := uint32(4)
	if status := host.statistics(host.port, hostCPULoadInfo, &load, &words); status != 0 {
		return 0, fmt.Errorf("host_statistics failed with the status %d", status)
	}
	ticks := time.Duration(load.User) + time.Duration(load.System) + time.Duration(load.Nice)
	return ticks * 10 * time.Millisecond, nil
}
