package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/bugreport"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The most VMs, and the most ended runs, whose logs a report has.
const (
	reportedVMs  = 5
	reportedRuns = 3
)

// logsToReport picks the VMs in most trouble and the latest runs. An agent gets only
// its own, so that a rule about somebody else's VM does not refuse the whole report.
func logsToReport(c *Call) (logs []bugreport.Log) {
	isOthers := func(name, owner string) bool {
		return !c.Client.IsPerson() && (!c.owns(owner) || !c.Scope.Sees(name, owner))
	}
	add := func(name, dir string) {
		logs = append(logs, bugreport.Log{Of: name, Path: vmlog.Path(dir, vmlog.Supervisor)})
	}

	vms := slices.DeleteFunc(troubledFirst(c.VisibleVMs()), func(v *store.VM) bool { return isOthers(v.Name, v.Owner) })
	for _, v := range vms[:min(len(vms), reportedVMs)] {
		add(v.Name, v.LogDir())
	}
	runs := slices.DeleteFunc(c.Home.EndedRuns(), func(run store.EndedRun) bool { return isOthers(run.Name, run.Owner) })
	for _, run := range runs[:min(len(runs), reportedRuns)] {
		add(run.Name, run.LogDir)
	}
	return logs
}

// troubledFirst sorts VMs: those that have failed, then the live ones, then the rest.
func troubledFirst(vms []*store.VM) []*store.VM {
	rank := func(v *store.VM) int {
		switch state := v.Status.State; {
		case state == api.StateCrashed, state == api.StateBroken, v.Status.Failure != nil:
			return 0
		case state.Live():
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(vms, func(a, b *store.VM) int { return rank(a) - rank(b) })
	return vms
}

func composeReport(
	ctx context.Context, c *Call, logs []bugreport.Log, hypervisor vm.Hypervisor, checks []api.HostCheck,
) (string, error) {
	settings, err := visibleSettings(c, "")
	if err != nil {
		return "", err
	}
	frontLog := bugreport.Log{Of: "mirage itself", Path: c.Home.FrontLog(), Caller: c.Client.Owner()}
	report := bugreport.Report{
		Driver:   hypervisor,
		Settings: settings,
		VMs:      troubledFirst(c.VisibleVMs()),
		Logs:     append(logs, frontLog),
	}
	for _, check := range checks {
		line := bugreport.Check{Status: string(check.Status), Name: check.Check, Detail: check.Detail}
		report.Checks = append(report.Checks, line)
	}
	return report.Text(ctx), nil
}
