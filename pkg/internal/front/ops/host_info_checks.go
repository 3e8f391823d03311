package ops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func passed(name, detail string) api.HostCheck {
	return api.HostCheck{Check: name, Status: api.CheckPassed, Detail: detail}
}

func warning(name, detail string) api.HostCheck {
	return api.HostCheck{Check: name, Status: api.CheckWarning, Detail: detail}
}

// checkOfError reports an error with its next step.
func checkOfError(name string, status api.Verdict, err error) api.HostCheck {
	cause := errdefs.From(err)
	// The usual hint of this code would send the reader to these very checks.
	if cause.Code == api.CodeUnsupported && cause.Hint == cause.Code.Class().Hint {
		cause.Hint = ""
	}
	detail := strings.TrimSpace(cause.Message + ". " + cause.Hint)
	return api.HostCheck{Check: name, Status: status, Detail: detail}
}

// checkGuests says which kinds of guest the host can run. It also returns the hypervisor of
// the first kind, which every host must be able to run.
func checkGuests(ctx context.Context, c *Call) (vm.Hypervisor, []api.HostCheck) {
	const main = "Linux guests"
	hypervisor, err := probeGuest(ctx, c, api.Linux, vm.HostArch, vm.BootKernel)
	check := passed(main, describeHypervisor(hypervisor))
	if err != nil {
		check = checkOfError(main, api.CheckFailed, err)
	} else if len(hypervisor.Notices) > 0 {
		check = warning(main, check.Detail+". "+strings.Join(hypervisor.Notices, " "))
	} else if hypervisor.Emulated {
		check = warning(main, check.Detail+". The guest is emulated, as MIRAGE_ACCEL asks. "+
			"That is slower and isolates less than KVM.")
	}
	checks := []api.HostCheck{check}
	if hypervisor.Transport != "" {
		why := hypervisor.Transport + ", because " + hypervisor.TransportReason
		checks = append(checks, passed("Transport", why))
	}

	optional := func(name string, system api.OS, arch api.Arch, boot vm.Boot) api.HostCheck {
		hypervisor, err := probeGuest(ctx, c, system, arch, boot)
		if err != nil {
			return checkOfError(name, api.CheckAbsent, err)
		}
		return passed(name, describeHypervisor(hypervisor))
	}
	otherArch := api.ARM64
	if vm.HostArch == api.ARM64 {
		otherArch = api.AMD64
	}
	return hypervisor, append(checks,
		optional("ISOs and cloud disks", api.Linux, vm.HostArch, vm.BootEFI),
		optional(string(otherArch)+" guests", api.Linux, otherArch, vm.BootKernel),
		optional("macOS guests", api.MacOS, api.ARM64, vm.BootMacOS),
	)
}

// probeGuest fails if the host cannot run a small guest of a kind, or lacks its agent.
func probeGuest(
	ctx context.Context, c *Call, system api.OS, arch api.Arch, boot vm.Boot,
) (vm.Hypervisor, error) {
	hypervisor, err := c.Spawner.Probe(ctx, vm.Hardware{
		OS:       system,
		Arch:     arch,
		Boot:     boot,
		CPUs:     1,
		MemoryMB: c.Settings.Sizes.Default.MemoryMB,
	})
	if err != nil {
		return hypervisor, err
	}
	_, err = programs.Guest(system, arch)
	return hypervisor, err
}

func describeHypervisor(hypervisor vm.Hypervisor) string {
	return hypervisor.Driver + " with " + hypervisor.Accelerator
}

func checkSpace(free int64) api.HostCheck {
	const comfortable = 2 << 30
	if free < comfortable {
		return warning("Disk space", "only "+vm.FormatBytes(free)+" is free. "+
			"See `mirage df` (host_usage), `mirage purge` (vm_purge) and `mirage prune` (host_prune).")
	}
	return passed("Disk space", vm.FormatBytes(free)+" free")
}

// checkLog warns of a log that cannot be written, since nothing else would.
func checkLog(path string) api.HostCheck {
	for _, part := range []string{path, filepath.Dir(path)} {
		err := unix.Access(part, unix.W_OK)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			const format = "%s cannot be written: %v. Mend that, or set MIRAGE_LOG_DIR."
			return warning("Log", fmt.Sprintf(format, part, err))
		}
	}
	return passed("Log", path)
}

func checkGarbage(c *Call) api.HostCheck {
	garbage := slices.DeleteFunc(c.Sweeper.Garbage(), func(item store.Garbage) bool { return item.IsCache })
	if len(garbage) == 0 {
		return passed("Leftovers", "none")
	}
	var kinds []string
	for _, item := range garbage {
		if !slices.Contains(kinds, item.Kind) {
			kinds = append(kinds, item.Kind)
		}
	}
	const format = "%d (%s). Clear them with `mirage prune` (host_prune)."
	return warning("Leftovers", fmt.Sprintf(format, len(garbage), strings.Join(kinds, ", ")))
}

func checkVMs(c *Call) api.HostCheck {
	const maxNamed = 10
	vms := c.VisibleVMs()
	var troubled []string
	for _, v := range vms {
		if state := v.Status.State; state == api.StateCrashed || state == api.StateBroken {
			troubled = append(troubled, v.Name+" is "+string(state))
		}
	}
	if len(troubled) == 0 {
		return passed("VMs", fmt.Sprintf("%d, none crashed or broken", len(vms)))
	}
	named := strings.Join(troubled[:min(len(troubled), maxNamed)], ", ")
	return warning("VMs", named+". `mirage info NAME` (vm_info) gives the reason.")
}

// checkAnswers warns of each live VM that does not answer. They are asked together,
// since each takes seconds to give up on.
func checkAnswers(ctx context.Context, c *Call) []api.HostCheck {
	vms := c.VisibleVMs()
	findings := make([]error, len(vms))
	var asked sync.WaitGroup
	for i, v := range vms {
		asked.Go(func() {
			defer panics.Recover(&findings[i])
			findings[i] = machine.Diagnose(ctx, v)
		})
	}
	asked.Wait()

	var checks []api.HostCheck
	for i, err := range findings {
		// Any other error is that of a VM which has just been paused or stopped.
		if errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeAgentUnreachable) {
			checks = append(checks, checkOfError("VM "+vms[i].Name, api.CheckWarning, err))
		}
	}
	return checks
}
