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

func hostLines() []string {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // The report is of use without it.
	return []string{
		"written: " + time.Now().UTC().Format(time.RFC3339),
		fmt.Sprintf("mirage: %s, built with %s for %s/%s", programs.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		"system: " + sentence(systemName()),
		"kernel: " + sentence(unix.ByteSliceToString(kernel.Release[:])),
		"processor: " + sentence(processorName()),
		fmt.Sprintf("size: %d CPUs, %d MiB", runtime.NumCPU(), config.HostMemoryMB()),
	}
}

func driverLines(ctx context.Context, host vm.Hypervisor) []string {
	if host.Driver == "" {
		return nil
	}
	lines := []string{
		"driver: " + host.Driver,
		"accelerator: " + host.Accelerator,
		"fingerprint: " + sentence(host.Fingerprint),
	}
	if host.Program != "" {
		lines = append(lines, "program: "+sentence(host.Program), "version: "+versionOf(ctx, host.Program))
	}
	if host.CannotSave != "" {
		lines = append(lines, "saved memory: "+sentence(host.CannotSave))
	}
	return lines
}

func versionOf(ctx context.Context, program string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--version")
	cmd.WaitDelay = time.Second // The program may be a script, whose child outlives a kill.
	output, err := cmd.Output()
	if err != nil {
		return "unknown: " + sentence(err.Error())
	}
	return sentence(string(output))
}
