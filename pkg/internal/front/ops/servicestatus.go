package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The bounds of what a result or an error says of services.
const (
	maxShownCommand     = 1000
	maxReportedServices = 5
	reportedLines       = 8
	reportedLineLength  = 300
)

// describeServices returns the VM's services, each with what its supervisor last said of it.
func describeServices(v *store.VM) []api.ServiceInfo {
	statuses := v.Memory.ServiceStatuses()
	unreported := api.ServiceStopped
	if v.Status.State.Live() {
		statuses = v.Status.Services
		unreported = api.ServiceStarting
	}
	var services []api.ServiceInfo
	for _, service := range v.Config.Services {
		info := api.ServiceInfo{Name: service.Name, Command: shownCommand(service, v.Config), State: unreported}
		isThis := func(status vm.ServiceStatus) bool { return status.Name == service.Name }
		if i := slices.IndexFunc(statuses, isThis); i >= 0 {
			info.State = statuses[i].State
			info.Since = statuses[i].Since
			info.Restarts = statuses[i].Restarts
			info.LastExit = statuses[i].LastExit
		}
		services = append(services, info)
	}
	return services
}

// shownCommand leaves out credentials, as a job's record does.
func shownCommand(service vm.Service, config vm.Config) string {
	if service.Command != "" {
		return redact.Line(service.Command, maxShownCommand)
	}
	argv := slices.Concat(config.Process.Entrypoint, config.Process.Cmd)
	return strings.Join(redact.Argv(argv, maxShownCommand), " ")
}

// reportServices returns lines for the end of an error: the state and the last output of the
// services that have failed. If none has, it describes them all.
func reportServices(v *store.VM) string {
	services := describeServices(v)
	failed := slices.DeleteFunc(slices.Clone(services), func(service api.ServiceInfo) bool {
		return service.LastExit == nil || service.LastExit.Code == 0
	})
	if len(failed) > 0 {
		services = failed
	}
	var report strings.Builder
	for _, service := range services[:min(len(services), maxReportedServices)] {
		fmt.Fprintf(&report, "\nThe service %s %s", service.Name, service.Summary())
		page, _ := vmlog.Tail(v.LogDir(), vmlog.Service(service.Name), 0, reportedLines) // it is only a help
		for line := range strings.Lines(page.Text) {
			report.WriteString("\n    " + redact.Message(strings.TrimSuffix(line, "\n"), reportedLineLength))
		}
	}
	return report.String()
}
