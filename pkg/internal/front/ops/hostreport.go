package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/bugreport"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// HostInfoArgs are the arguments of host_info.
type HostInfoArgs struct {
	Report bool `json:"report,omitempty" desc:"Also return a text for a bug report."`

	// logs are the supervisors' logs that Resolve has chosen, and the gate has judged.
	logs []bugreport.Log
}

// The most VMs, and the most ended runs, whose logs a report has.
const (
	reportedVMs  = 5
	reportedRuns = 3
)

// resolveReport asks for the permissions of the tools whose work a report does.
func resolveReport(_ context.Context, c *call, in *HostInfoArgs) (op.Needs, error) {
	if !in.Report {
		return op.Needs{}, nil
	}
	needs := op.Needs{Requires: []string{"vm_list", "vm_logs", "config_get"}}
	in.logs = logsToReport(c)
	for _, log := range in.logs {
		needs.VMs = append(needs.VMs, log.Of)
	}
	return needs, nil
}

// logsToReport picks the VMs in most trouble and the latest runs. An agent gets only
// its own, so that a rule about somebody else's VM does not refuse the whole report.
func logsToReport(c *call) (logs []bugreport.Log) {
	isOthers := func(name, owner string) bool {
		return c.Client.Profile != "" && (owner != c.Client.Owner() || !c.Scope.Sees(name, owner))
	}
	add := func(name, dir string) {
		logs = append(logs, bugreport.Log{Of: name, Path: vmlog.Path(dir, vmlog.Supervisor)})
	}

	vms := slices.DeleteFunc(troubledFirst(visibleVMs(c)), func(v *store.VM) bool { return isOthers(v.Name, v.Owner) })
	for _, v := range vms[:min(len(vms), reportedVMs)] {
		add(v.Name, v.LogDir())
	}
	runs := slices.DeleteFunc(c.Host.Home.EndedRuns(), func(run store.EndedRun) bool { return isOthers(run.Name, run.Owner) })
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

func composeReport(ctx context.Context, c *call, in HostInfoArgs, found HostInfoResult) (string, error) {
	settings, err := c.Host.Settings.Get("")
	if err != nil {
		return "", err
	}
	frontLog := bugreport.Log{Of: "mirage itself", Path: found.Log, Caller: c.Client.Owner()}
	report := bugreport.Report{
		Driver:   found.host,
		Settings: slices.DeleteFunc(settings, func(e config.Entry) bool { return checkUnguarded(c, e.Key) != nil }),
		VMs:      troubledFirst(visibleVMs(c)),
		Logs:     append(in.logs, frontLog),
	}
	for _, check := range found.Checks {
		report.Checks = append(report.Checks, bugreport.Check{Status: string(check.Status), Name: check.Check, Detail: check.Detail})
	}
	return report.Text(ctx), nil
}
