package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMInfo, &definition[api.InfoArgs, vmPlan[api.InfoArgs], api.InfoResult]{
		facts: op.Facts{
			Title: "Describe a VM",
			Description: "Describe one VM: its state and the reason for it, size, real disk use, " +
				"network rules, port forwards, mounts and snapshots, and for a running one the " +
				"accelerator and what the guest says of itself. With wait_s it first waits for the VM to " +
				"be running. vm_list gives the names, and vm_logs tells why a VM crashed.",
			Toolset:    op.VM,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveInfo,
		run:     runInfo,
	})
}

// maxListedSnapshots is how many of the latest snapshots the result has, and how many checkpoints.
const maxListedSnapshots = 20

func resolveInfo(_ context.Context, c *Call, args *api.InfoArgs) (vmPlan[api.InfoArgs], error) {
	plan, _, err := planOnVM(c, args, &args.Name)
	return plan, err
}

func runInfo(ctx context.Context, c *Call, plan vmPlan[api.InfoArgs]) (api.InfoResult, error) {
	v, err := plan.vm.load(c)
	if err != nil {
		return api.InfoResult{}, err
	}
	err = poll(ctx, time.Duration(plan.args.WaitS)*time.Second, func() (bool, error) {
		err := v.Reload()
		return v.Status.State == api.StateRunning, err
	})
	if err != nil {
		return api.InfoResult{}, err
	}

	forecast := c.Home.Forecast()
	result := api.InfoResult{
		VMResult:      startedResult(v),
		Agent:         v.Config.Agent,
		Display:       v.Config.Display.String(),
		DiskUsedBytes: forecast.Alone().OfFolders(v.Dir),
		Allow:         v.Config.Network.Allow,
		Secrets:       v.Config.Network.Secrets,
		Forwards:      describeForwards(v.Forwards),
		Workspace:     describeWorkspace(c, v.Workspace),
		Mounts:        summarizeMounts(v.Config.Mounts),
		LocalDirs:     v.Config.LocalDirs,
		Volumes:       summarizeVolumes(v.Config.Volumes),
		Snapshots:     summarizeLatestSnapshots(forecast, v, maxListedSnapshots),
		Checkpoints:   v.Checkpoints.Keep,
		TTLS:          v.Lifetime.TTLSeconds,
		IdleS:         v.Lifetime.IdleSeconds,
		Autostart:     v.Lifetime.Autostart,
		Pending:       pendingSettings(v),
		Dir:           v.Dir,
		LogPath:       vmlog.Path(v.LogDir(), vmlog.Supervisor),
		Started:       v.Status.Started,
		Restored:      v.Status.Restored,
		SupervisorPID: v.Status.PID,
		Driver:        v.Status.Driver,
		Accelerator:   v.Status.Accelerator,
		Transport:     v.Status.Transport,
	}
	result.Defaults = describeDefaults(c, v.Config.Process)
	result.Labels = v.Config.Labels
	result.MadeBy = describeMaker(c, v)
	if v.Status.State == api.StateRunning && v.Config.Agent {
		facts, notices := askGuest(ctx, v)
		result.Guest = facts
		result.Notices = append(result.Notices, notices...)
	}
	return result, nil
}

// askGuest returns what a running guest says of itself, or a notice of its silence.
func askGuest(ctx context.Context, v *store.VM) (facts *api.GuestFacts, notices []string) {
	info, err := machine.Observe(ctx, v)
	if err != nil {
		cause := errdefs.From(err)
		return nil, []string{"The guest did not describe itself: " + hint.Verbatim(cause.Message) + ". " + cause.Hint}
	}
	facts = &api.GuestFacts{
		OS:       info.OS,
		Kernel:   info.Kernel,
		Hostname: info.Hostname,
		UptimeS:  int64(info.Uptime / time.Second),
		Load: []float64{
			float64(info.Load1) / 100, float64(info.Load5) / 100, float64(info.Load15) / 100,
		},
		MemoryTotalBytes:     info.MemoryTotal,
		MemoryAvailableBytes: min(info.MemoryAvailable, info.MemoryTotal),
		DiskTotalBytes:       info.DiskTotal,
		DiskAvailableBytes:   min(info.DiskAvailable, info.DiskTotal),
		OlderAgent:           info.OlderAgent,
	}
	for _, address := range info.Addresses {
		facts.Addresses = append(facts.Addresses, address.String())
	}
	if info.OlderAgent {
		notices = append(notices, "The guest has an older agent, which may lack newer abilities. "+
			"`mirage restart "+v.Name+"` (vm_restart) brings the current one.")
	}
	return facts, notices
}

func summarizeMounts(mounts []vm.Mount) []api.MountSummary {
	var summaries []api.MountSummary
	for _, mount := range mounts {
		summaries = append(summaries, api.MountSummary{
			Host:             mount.Host,
			Guest:            mount.Guest,
			ReadOnly:         mount.ReadOnly,
			Hide:             mount.Hide,
			Writable:         mount.Writable,
			HidesCredentials: len(mount.Credentials) > 0,
		})
	}
	return summaries
}
