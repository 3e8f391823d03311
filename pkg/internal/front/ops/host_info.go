package ops

import (
	"context"
	"net"
	"runtime"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/bugreport"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.HostInfo, &definition[api.HostInfoArgs, hostInfoPlan, api.HostInfoResult]{
		facts: op.Facts{
			Title: "Describe the host",
			Description: "Describe the machine that runs the VMs: Mirage's version, processors, free " +
				"memory and disk, network interfaces, and checks that say which kinds of guest it can " +
				"run, how fast, and how to mend what is missing. Call it before asking vm_create for " +
				"something large or for macOS, or when a start fails.",
			Toolset:        op.VM,
			Effect:         op.Read,
			AmountsTo:      op.OnlyItself(),
			Reach:          op.UsesGuest,
			Sandbox:        op.InSandbox,
			Cost:           op.Free,
			Route:          op.ToFrontUnlessChosen,
			Idempotent:     true,
			ReportsGarbage: true,
		},
		resolve: resolveHostInfo,
		run:     runHostInfo,
	})
}

type hostInfoPlan struct {
	op.Needs
	report bool
	verify bool
	// logs are the supervisors' logs that the report has.
	logs []bugreport.Log
}

func resolveHostInfo(_ context.Context, c *Call, args *api.HostInfoArgs) (hostInfoPlan, error) {
	plan := hostInfoPlan{report: args.Report, verify: args.Verify}
	if args.Verify {
		plan.Require(api.VMList) // it names snapshots, and what is in the trash
	}
	if !args.Report {
		return plan, nil
	}
	plan.logs = logsToReport(c)
	plan.Require(api.VMList, api.VMLogs, api.ConfigGet)
	for _, log := range plan.logs {
		plan.VMs = append(plan.VMs, log.Of)
	}
	return plan, nil
}

func runHostInfo(ctx context.Context, c *Call, plan hostInfoPlan) (api.HostInfoResult, error) {
	home := c.Home
	free, err := hostfs.Free(home.Dir)
	if err != nil {
		return api.HostInfoResult{}, err
	}
	hypervisor, checks := checkGuests(ctx, c)
	checks = append(checks, checkSpace(free), checkGarbage(c), checkVMs(c), checkLog(home.FrontLog()))
	checks = append(checks, checkAnswers(ctx, c)...)
	if plan.verify {
		findings, err := verifyMemories(ctx, c)
		if err != nil {
			return api.HostInfoResult{}, err
		}
		checks = append(checks, findings...)
	}
	hasFailed := func(check api.HostCheck) bool { return check.Status == api.CheckFailed }

	result := api.HostInfoResult{
		Version:           programs.Version(),
		OS:                runtime.GOOS,
		Arch:              vm.HostArch,
		CPUs:              runtime.NumCPU(),
		MemoryMB:          config.HostMemoryMB(),
		AvailableMemoryMB: spawn.AvailableMemoryMB(),
		FreeDiskMB:        free >> 20,
		Home:              home.Dir,
		Log:               home.FrontLog(),
		Driver:            hypervisor.Driver,
		Accelerator:       hypervisor.Accelerator,
		Interfaces:        interfacesUp(),
		OK:                !slices.ContainsFunc(checks, hasFailed),
		Checks:            checks,
	}
	if plan.report {
		result.Report, err = composeReport(ctx, c, plan.logs, hypervisor, checks)
	}
	return result, err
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
