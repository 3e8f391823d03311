package ops

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// maxQuotedRules is how many of a VM's present rules a hint spells out.
const maxQuotedRules = 8

// explainRefusals says what the network refused since a command began, and how to
// allow it. A command that succeeded gets this too, since apt-get update, for one, exits
// with 0 when it is cut off.
func explainRefusals(c *Call, v *store.VM, since time.Time) []string {
	return describeRefusals(c, v, egress.Refusals(vmlog.Path(v.LogDir(), vmlog.Network), since))
}

func describeRefusals(c *Call, v *store.VM, refusals []egress.Event) []string {
	if len(refusals) == 0 {
		return nil
	}
	// No rule lets a guest reach another VM. The way there leads through a port of the host.
	refusals = slices.Clone(refusals)
	others := slices.DeleteFunc(c.VisibleVMs(), func(other *store.VM) bool { return other.ID == v.ID })
	var detour string
	for i, refusal := range refusals {
		if other := vmAtHost(others, refusal.Host); other != nil && refusal.Protocol == egress.DNS {
			refusals[i].Reason = "VMs cannot see each other"
			refusals[i].Allow = egress.HostName + ":HOSTPORT"
			detour = fmt.Sprintf(" Open its port on the host with `mirage forward %s GUESTPORT` "+
				"(vm_forward with guest_port), which names a HOSTPORT, and connect to %s.",
				other.Name, refusals[i].Allow)
		}
	}
	// Any other name that is not found is no matter of the rules.
	refusals = slices.DeleteFunc(refusals, func(event egress.Event) bool { return event.Reason == "" })
	if len(refusals) == 0 {
		return nil
	}
	notice, rules := egress.Explain(refusals)
	notice += detour
	if len(rules) > 0 {
		notice += " " + howToAllow(v, rules)
	}
	return []string{notice}
}

// vmAtHost returns the VM that a guest means by a host name, or nil.
func vmAtHost(vms []*store.VM, host string) *store.VM {
	for _, domain := range []string{".local", ".mirage.internal", ".internal", ".mirage"} {
		host = strings.TrimSuffix(host, domain)
	}
	for _, v := range vms {
		if strings.EqualFold(v.Name, host) || vm.Hostname(v.Name) == host {
			return v
		}
	}
	return nil
}

// howToAllow says how a VM can get more network rules.
func howToAllow(v *store.VM, rules []string) string {
	if v.Role != store.Kept {
		return fmt.Sprintf("To allow that, run again and add `--allow %s` (allow).", allowValues(rules))
	}
	// The flag replaces a VM's rules, so the command has to repeat the present ones.
	present := v.Config.Network.Allow
	if len(present) > maxQuotedRules {
		return fmt.Sprintf("Allow that with `mirage set %s --allow … --allow %s` (vm_configure), "+
			"with each of its present rules in place of the dots.", v.Name, allowValues(rules)) + orInACopy(v)
	}
	return fmt.Sprintf("Allow that with `mirage set %s --allow %s` (vm_configure).",
		v.Name, allowValues(slices.Concat(present, rules))) + orInACopy(v)
}

// orInACopy is the way for an agent with only the default tools, which cannot change a VM.
func orInACopy(v *store.VM) string {
	return " Or give the same to a copy, with `mirage clone " + v.Name + " NEW` (vm_clone)."
}

// allowValues returns the words for a shell that follow a first --allow. A rule never holds a quote.
func allowValues(rules []string) string {
	var words []string
	for _, rule := range rules {
		if strings.ContainsAny(rule, "*[") {
			rule = "'" + rule + "'"
		}
		words = append(words, rule)
	}
	return strings.Join(words, " --allow ")
}

// explainMountRefusals says what the mounts have refused since a time, and how to allow
// it. The guest's programs can say only "Operation not permitted".
func explainMountRefusals(v *store.VM, since time.Time) []string {
	if len(v.Config.Mounts) == 0 {
		return nil
	}
	return describeMountRefusals(v, fileserver.Refusals(v.LogDir(), since))
}

func describeMountRefusals(v *store.VM, refusals []fileserver.Refusal) (notices []string) {
	var globs []string
	for _, refusal := range refusals[:min(len(refusals), maxQuotedRules)] {
		notices = append(notices, fmt.Sprintf("The mount %s refused a change to %.300q: it is %s.",
			refusal.Mount, refusal.Path, refusal.Reason))
		if refusal.Writable != "" {
			globs = append(globs, refusal.Writable)
		}
	}
	if more := len(refusals) - len(notices); more > 0 {
		notices = append(notices, fmt.Sprintf("It refused changes to %d more files.", more))
	}
	if len(globs) == 0 {
		return notices
	}
	if v.Role != store.Kept {
		return append(notices, "To allow that, run again and add "+protect.WritableFlags(globs...)+".")
	}
	const format = "Allow that with `mirage set %s --writable %s` (vm_configure)."
	return append(notices, fmt.Sprintf(format, v.Name, protect.WritableValues(globs...))+orInACopy(v))
}
