package catalog

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/egress"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vmlog"
)

// maxQuotedRules is how many of a VM's present rules a hint spells out.
const maxQuotedRules = 8

// explainRefusals says what the network refused since a command began, and how to
// allow it. Success proves nothing: apt-get update exits with 0 when it is cut off.
func explainRefusals(v *store.VM, since time.Time) []string {
	refusals := egress.Refusals(vmlog.Path(v.LogDir(), vmlog.Network), since)
	if len(refusals) == 0 {
		return nil
	}
	notice, rules := egress.Explain(refusals)
	switch present := v.Config.Network.Allow; {
	case len(rules) == 0:
	case v.Role != store.Kept:
		notice += fmt.Sprintf(" To allow that, run again and add `%s` (allow in vm_run).", allowFlags(rules))
	case len(present) > maxQuotedRules:
		notice += fmt.Sprintf(" To allow that, give `mirage set %s` its present rules and `%s` (allow in vm_configure, or in vm_clone for a copy).", v.Name, allowFlags(rules))
	default:
		notice += fmt.Sprintf(" Allow that with `mirage set %s %s` (allow in vm_configure, or in vm_clone for a copy).", v.Name, allowFlags(slices.Concat(present, rules)))
	}
	return []string{notice}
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
