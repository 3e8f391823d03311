// Package bugreport writes the file of `mirage doctor --report`, which people attach
// to a public bug report.
//
// Nothing gets in unless this package lists it: the fields of a VM, the settings whose
// values are shown, and the fields of a log's lines. So a field that is added elsewhere
// stays out. The only free text is Mirage's own account of a check or of a VM's end.
package bugreport

import (
	"context"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Report is the material of a report. It may hold secrets, which Text leaves out.
type Report struct {
	// Driver is the zero value if no hypervisor works.
	Driver   vm.Hypervisor
	Checks   []Check
	Settings []config.Entry
	VMs      []*store.VM
	Logs     []Log
}

// Check is one of doctor's findings.
type Check struct {
	Status string
	Name   string
	Detail string
}

// maxVMs keeps the report of a large host readable.
const maxVMs = 50

const preface = `Mirage bug report

It leaves out secrets, tokens, addresses in settings, commands and their environment,
and all that guests print. It has the names of VMs and may have paths on this host, so
read it before you share it. For a guest that does not boot, look through
"mirage logs NAME --source console", and attach that too.
`

// Text returns the content of the report's file.
func (r Report) Text(ctx context.Context) string {
	var text strings.Builder
	section := func(title string, lines []string) {
		if len(lines) == 0 {
			lines = []string{"none"}
		}
		fmt.Fprintf(&text, "\n== %s\n%s\n", title, strings.Join(lines, "\n"))
	}
	text.WriteString(preface)
	section("Versions and host", hostLines())
	section("Driver", driverLines(ctx, r.Driver))
	section("Checks", checkLines(r.Checks))
	section("Settings that differ from the defaults", settingLines(r.Settings))
	section("VMs", vmLines(r.VMs))
	for _, log := range r.Logs {
		section("End of the log of "+safeLine(log.Of), log.lines())
	}
	return text.String()
}

func checkLines(checks []Check) (lines []string) {
	for _, check := range checks {
		lines = append(lines, safeLine(check.Status+": "+check.Name+": "+check.Detail))
	}
	return lines
}

func vmLines(vms []*store.VM) (lines []string) {
	for i, v := range vms {
		if i == maxVMs {
			return append(lines, fmt.Sprintf("and %d more", len(vms)-maxVMs))
		}
		lines = append(lines, safeLine(v.Name+": "+string(v.Status.State)))
		for _, detail := range vmDetails(v) {
			lines = append(lines, "  "+detail)
		}
	}
	return lines
}

func vmDetails(v *store.VM) []string {
	guest := v.Config
	details := []string{
		safeLine(fmt.Sprintf("hardware: %+v", v.Hardware())),
		safeLine(fmt.Sprintf("agent: %t, network: %s, mounts: %d, forwards: %d, secrets: %d",
			guest.Agent, guest.Network.Mode, len(guest.Mounts), len(v.Forwards), len(guest.Network.Secrets))),
	}
	status := v.Status
	if status.State.Live() {
		details = append(details, safeLine(fmt.Sprintf("runs on: %s with %s over %s, restored: %t",
			status.Driver, status.Accelerator, status.Transport, status.Restored)))
	}
	if status.Reason != "" {
		details = append(details, "reason: "+safeLine(status.Reason))
	}
	return details
}
