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
)

// maxQuotedRules is how many of a VM's present rules a hint spells out.
const maxQuotedRules = 8

// explainRefusals says what the network refused since a command began, and how to
// allow it. A command that succeeded gets this too, since apt-get update, for one, exits
// with 0 when it is cut off.
func explainRefusals(v *store.VM, since time.Time) []string {
	return describeRefusals(v, egress.Refusals(vmlog.Path(v.LogDir(), vmlog.Network), since))
}

func describeRefusals(v *store.VM, refusals []egress.Event) []string {
	if len(refusals) == 0 {
		return nil
	}
	notice, rules := egress.Explain(refusals)
	if len(rules) > 0 {
		notice += " " + howToAllow(v, rules)
	}
	return []string{notice}
}

// howToAllow says how a VM can get more network rules.
func howToAllow(v *store.VM, rules []string) string {
	if v.Role != store.Kept {
		return fmt.Sprintf("To allow that, run again and add `%s` (allow in vm_run).", allowFlags(rules))
	}
	// The flag replaces a VM's rules, so the command has to repeat the present ones.
	present := v.Config.Network.Allow
	const inTools = "(allow in vm_configure, or in vm_clone for a copy)"
	if len(present) > maxQuotedRules {
		return fmt.Sprintf("To allow that, give `mirage set %s` its present rules and `%s` %s.",
			v.Name, allowFlags(rules), inTools)
	}
	return fmt.Sprintf("Allow that with `mirage set %s %s` %s.",
		v.Name, allowFlags(slices.Concat(present, rules)), inTools)
}

// allowFlags returns rules as words for a shell. A rule never holds a quote.
func allowFlags(rules []string) string {
	var words []string
	for _, rule := range rules {
		if strings.ContainsAny(rule, "*[") {
			rule = "'" + rule + "'"
		}
		words = append(words, "--allow", rule)
	}
	return strings.Join(words, " ")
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
	flags := protect.WritableFlags(globs...)
	if v.Role != store.Kept {
		return append(notices, "To allow that, run again and add "+flags+".")
	}
	const format = "To allow that, give `mirage set %s` (vm_configure, or vm_clone for a copy) %s."
	return append(notices, fmt.Sprintf(format, v.Name, flags))
}
