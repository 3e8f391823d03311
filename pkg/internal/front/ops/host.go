package ops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// HostInfo is host_info.
var HostInfo = &def[HostInfoArgs, HostInfoResult]{
	Info: op.Info{
		Name: "host_info", Title: "Describe the host", Toolset: op.VM, Effect: op.Read, Idempotent: true,
		Description: "Describe the machine that runs the VMs: Mirage's version, processors, free memory and disk, network interfaces, and a list of " +
			"checks that say which kinds of guest it can run, how fast, and how to mend what is missing. Call it before asking vm_create for " +
			"something large or for macOS, or when a start fails.",
	},
	Resolve: resolveReport,
	Run:     hostInfo,
}

// HostInfoResult is the result of host_info.
type HostInfoResult struct {
	Version           string   `json:"version" desc:"Mirage's version."`
	OS                string   `json:"os" desc:"The host's system: linux or darwin."`
	Arch              api.Arch `json:"arch" desc:"The architecture that it runs at full speed."`
	CPUs              int      `json:"cpus" desc:"Its processors."`
	MemoryMB          int      `json:"memory_mb" desc:"Its memory in MiB."`
	AvailableMemoryMB int      `json:"available_memory_mb" desc:"Memory that a new VM could have."`
	FreeDiskMB        int64    `json:"free_disk_mb" desc:"Free space for VMs in MiB."`
	Home              string   `json:"home" desc:"Mirage's state directory."`
	Log               string   `json:"log" desc:"The log of the MCP server and its worker."`
	Driver            string   `json:"driver,omitempty" desc:"qemu or vz."`
	Accelerator       string   `json:"accelerator,omitempty" desc:"kvm, vz, or tcg for emulation."`
	Interfaces        []string `json:"interfaces" desc:"Network interfaces that are up, for bridged:IFACE."`
	OK                bool     `json:"ok" desc:"Whether no check has failed."`
	Checks            []Check  `json:"checks" desc:"What works here and what does not."`
	Report            string   `json:"report,omitempty" desc:"The text for a bug report, which holds no secrets."`

	// host is what the driver said of Linux guests.
	host vm.Hypervisor
}

// Verdict is the outcome of a Check.
type Verdict string

// The verdicts. Absent is for an ability that a host may well lack.
const (
	Pass   Verdict = "ok"
	Warn   Verdict = "warning"
	Absent Verdict = "absent"
	Fail   Verdict = "failed"
)

// Check is one finding about the host.
type Check struct {
	Check  string  `json:"check" desc:"What was looked at."`
	Status Verdict `json:"status" desc:"How it stands." enum:"ok,warning,absent,failed"`
	Detail string  `json:"detail" desc:"What was found, and what to do about it."`
}

func failed(name string, status Verdict, err error) Check {
	e := errdefs.From(err)
	if e.Code == api.CodeUnsupported && e.Hint == e.Code.Class().Hint {
		e.Hint = "" // it would send the reader here
	}
	return Check{name, status, strings.TrimSpace(e.Message + ". " + e.Hint)}
}

func hostInfo(ctx context.Context, c *call, in HostInfoArgs) (HostInfoResult, error) {
	h := c.Host
	free, err := hostfs.Free(h.Home.Dir)
	result := HostInfoResult{
		Version: programs.Version(), OS: runtime.GOOS, Arch: vm.HostArch, CPUs: runtime.NumCPU(),
		MemoryMB: config.HostMemoryMB(), AvailableMemoryMB: machine.AvailableMemoryMB(), FreeDiskMB: free >> 20,
		Home: h.Home.Dir, Log: h.Home.FrontLog(), Interfaces: interfacesUp(),
	}
	result.checkGuests(ctx, h)
	result.Checks = append(result.Checks, checkSpace(free), checkGarbage(h), checkVMs(c), checkLog(result.Log))
	result.Checks = append(result.Checks, checkAnswers(ctx, c)...)
	result.OK = !slices.ContainsFunc(result.Checks, func(check Check) bool { return check.Status == Fail })
	if err != nil || !in.Report {
		return result, err
	}
	result.Report, err = composeReport(ctx, c, in, result)
	return result, err
}

func (r *HostInfoResult) checkGuests(ctx context.Context, h *machine.Host) {
	otherArch := api.ARM64
	if vm.HostArch == api.ARM64 {
		otherArch = api.AMD64
	}
	for i, kind := range []struct {
		name     string
		hardware vm.Hardware
	}{
		{"Linux guests", vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel}},
		{"ISOs and cloud disks", vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootEFI}},
		{string(otherArch) + " guests", vm.Hardware{OS: api.Linux, Arch: otherArch, Boot: vm.BootKernel}},
		{"macOS guests", vm.Hardware{OS: api.MacOS, Arch: api.ARM64, Boot: vm.BootMacOS}},
	} {
		main := i == 0
		kind.hardware.CPUs, kind.hardware.MemoryMB = 1, h.Settings.Sizes.Default.MemoryMB
		host, err := h.Probe(ctx, kind.hardware)
		if err == nil {
			_, err = programs.Guest(kind.hardware.OS, kind.hardware.Arch)
		}
		check := Check{kind.name, Pass, host.Driver + " with " + host.Accelerator}
		switch {
		case err != nil && main:
			check = failed(kind.name, Fail, err)
		case err != nil:
			check = failed(kind.name, Absent, err)
		case main && len(host.Notices) > 0:
			check.Status, check.Detail = Warn, check.Detail+". "+strings.Join(host.Notices, " ")
		}
		r.Checks = append(r.Checks, check)
		if main {
			r.Driver, r.Accelerator = host.Driver, host.Accelerator
			r.host = host
		}
		if main && host.Transport != "" {
			r.Checks = append(r.Checks, Check{"Transport", Pass, host.Transport + ", because " + host.TransportReason})
		}
	}
}

func checkSpace(free int64) Check {
	const comfortable = 2 << 30
	if free < comfortable {
		return Check{"Disk space", Warn, "only " + vm.FormatBytes(free) + " is free. See `mirage df`, `mirage purge` and `mirage prune`."}
	}
	return Check{"Disk space", Pass, vm.FormatBytes(free) + " free"}
}

// checkLog warns of a log that cannot be written, since nothing else would.
func checkLog(path string) Check {
	for _, part := range []string{path, filepath.Dir(path)} {
		err := unix.Access(part, unix.W_OK)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Check{"Log", Warn, fmt.Sprintf("%s cannot be written: %v. Mend that, or set MIRAGE_LOG_DIR.", part, err)}
		}
	}
	return Check{"Log", Pass, path}
}

func checkGarbage(h *machine.Host) Check {
	var kinds []string
	garbage := h.Garbage()
	for _, item := range garbage {
		if !slices.Contains(kinds, item.Kind) {
			kinds = append(kinds, item.Kind)
		}
	}
	if len(garbage) > 0 {
		return Check{"Leftovers", Warn, fmt.Sprintf("%d (%s). Clear them with `mirage prune`.", len(garbage), strings.Join(kinds, ", "))}
	}
	return Check{"Leftovers", Pass, "none"}
}

func checkVMs(c *call) Check {
	var troubled []string
	vms := visibleVMs(c)
	for _, v := range vms {
		if state := v.Status.State; state == api.StateCrashed || state == api.StateBroken {
			troubled = append(troubled, v.Name+" is "+string(state))
		}
	}
	if len(troubled) > 0 {
		return Check{"VMs", Warn, strings.Join(troubled[:min(len(troubled), 10)], ", ") + ". `mirage info NAME` (vm_info) gives the reason."}
	}
	return Check{"VMs", Pass, fmt.Sprintf("%d, none crashed or broken", len(vms))}
}

// checkAnswers warns of each live VM that does not answer. They are asked together,
// since each takes seconds to give up on.
func checkAnswers(ctx context.Context, c *call) []Check {
	vms := visibleVMs(c)
	findings := make([]error, len(vms))
	var asked sync.WaitGroup
	for i, v := range vms {
		asked.Go(func() {
			defer panics.Recover(&findings[i])
			findings[i] = machine.Diagnose(ctx, v)
		})
	}
	asked.Wait()

	var checks []Check
	for i, err := range findings {
		// Any other error is that of a VM which has just been paused or stopped.
		if errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeAgentUnreachable) {
			checks = append(checks, failed("VM "+vms[i].Name, Warn, err))
		}
	}
	return checks
}

func interfacesUp() (names []string) {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			names = append(names, i.Name)
		}
	}
	return names
}
