package ops

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMStats, &definition[api.StatsArgs, statsPlan, api.StatsResult]{
		facts: op.Facts{
			Title: "Measure what VMs use",
			Description: "Measure the CPU load, memory, disk and network traffic of running VMs, over " +
				"half a second. It wakes no VM, and keeps none from going idle. A figure that cannot be " +
				"had is left out. vm_info describes one VM, and host_usage tells what takes the host's disk.",
			Toolset:    op.Manage,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: resolveStats,
		run:     runStats,
	})
}

const (
	statsInterval = 500 * time.Millisecond
	// maxMeasured is how many VMs are measured at a time.
	maxMeasured = 128
)

type statsPlan struct {
	op.Needs
	vms []vmRef
}

func resolveStats(_ context.Context, c *Call, args *api.StatsArgs) (statsPlan, error) {
	var vms []*store.VM
	for i, name := range args.Names {
		v, err := c.findVM(name)
		if err != nil {
			return statsPlan{}, err
		}
		args.Names[i] = v.Name
		vms = append(vms, v)
	}
	if len(args.Names) == 0 {
		vms = slices.DeleteFunc(c.VisibleVMs(), func(v *store.VM) bool { return !v.Status.State.Live() })
	}
	slices.SortFunc(vms, func(a, b *store.VM) int { return cmp.Compare(a.Name, b.Name) })
	vms = slices.CompactFunc(vms, func(a, b *store.VM) bool { return a.ID == b.ID })

	var plan statsPlan
	for _, v := range vms {
		plan.AddVM(v)
		plan.vms = append(plan.vms, refTo(v))
	}
	return plan, nil
}

func runStats(ctx context.Context, c *Call, plan statsPlan) (api.StatsResult, error) {
	var vms []*store.VM
	for _, ref := range plan.vms {
		// One that has gone meanwhile, as that of a run does, uses nothing.
		if v, err := ref.load(c); err == nil {
			vms = append(vms, v)
		}
	}
	result := api.StatsResult{VMs: make([]api.VMUsage, len(vms))}
	failures := make([]error, len(vms))
	var measuring errgroup.Group
	measuring.SetLimit(maxMeasured)
	for i, v := range vms {
		measuring.Go(func() (err error) {
			defer panics.Recover(&err)
			result.VMs[i], failures[i] = measureVM(ctx, v)
			return context.Cause(ctx)
		})
	}
	if err := measuring.Wait(); err != nil {
		return api.StatsResult{}, err
	}
	for i, err := range failures {
		if err != nil {
			result.Notices = append(result.Notices, vms[i].Name+" was not measured: "+hint.Verbatim(err.Error())+".")
		}
	}
	return result, nil
}

// measureVM returns the VM's name and size also with an error.
func measureVM(ctx context.Context, v *store.VM) (api.VMUsage, error) {
	hardware := v.Hardware()
	usage := api.VMUsage{
		Name:        v.Name,
		State:       v.Status.State,
		CPUs:        hardware.CPUs,
		MemoryBytes: uint64(hardware.MemoryMB) << 20,
	}
	if !v.Status.State.Live() {
		return usage, nil
	}
	measured, err := machine.Measure(ctx, v, statsInterval)
	if err != nil {
		return usage, err
	}
	usage.HostMemoryBytes = measured.HostMemory
	if measured.CPUs != nil {
		usage.CPUPercent = new(math.Round(*measured.CPUs*1000) / 10)
	}
	if disk := measured.Disk; disk != nil {
		usage.DiskReadBytes = &disk.In
		usage.DiskWrittenBytes = &disk.Out
	}
	if network := measured.Network; network != nil {
		usage.NetReceivedBytes = &network.In
		usage.NetSentBytes = &network.Out
	}
	if guest := measured.Guest; guest != nil {
		usage.MemoryUsedBytes = new(guest.MemoryTotal - min(guest.MemoryAvailable, guest.MemoryTotal))
		usage.DiskUsedBytes = new(guest.DiskTotal - min(guest.DiskAvailable, guest.DiskTotal))
	}
	return usage, nil
}
