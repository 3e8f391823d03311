package bugreport

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// versionTimeout is how long a hypervisor's program may take to print its version.
const versionTimeout = 10 * time.Second

func hostLines() []string {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // The report is of use without it.
	return []string{
		"written: " + time.Now().UTC().Format(time.RFC3339),
		fmt.Sprintf("mirage: %s, built with %s for %s/%s",
			programs.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		"system: " + safeLine(systemName()),
		"kernel: " + safeLine(unix.ByteSliceToString(kernel.Release[:])),
		"processor: " + safeLine(processorName()),
		fmt.Sprintf("size: %d CPUs, %d MiB", runtime.NumCPU(), config.HostMemoryMB()),
	}
}

func driverLines(ctx context.Context, probed vm.Hypervisor) []string {
	if probed.Driver == "" {
		return nil
	}
	lines := []string{
		"driver: " + probed.Driver,
		"accelerator: " + probed.Accelerator,
		"fingerprint: " + safeLine(probed.Fingerprint),
	}
	if probed.Program != "" {
		lines = append(lines, "program: "+safeLine(probed.Program), "version: "+versionOf(ctx, probed.Program))
	}
	if probed.CannotSave != "" {
		lines = append(lines, "saved memory: "+safeLine(probed.CannotSave))
	}
	return lines
}

func versionOf(ctx context.Context, program string) string {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--version")
	cmd.WaitDelay = time.Second // The program may be a script, whose child outlives a kill.
	output, err := cmd.Output()
	if err != nil {
		return "unknown: " + safeLine(err.Error())
	}
	return safeLine(string(output))
}
