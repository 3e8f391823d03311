package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// This file decides what a profile's rules say of one operation on one VM. A rule is
// OPERATIONS or OPERATIONS:VMS, such as "@destroy:prod-*". Deny wins over ask, and ask over
// allow. What no rule matches is denied.

// verdict is what the rules say of a call. A greater one is stricter.
type verdict int

const (
	allow verdict = iota
	ask
	deny
)

// verdictOn applies the rules to an operation on one VM, or on none when name is empty.
func (p Profile) verdictOn(facts op.Facts, name string) verdict {
	if !anyRuleMatches(p.Allow, facts, name) && !anyRuleMatches(p.Ask, facts, name) {
		return deny
	}
	return p.restriction(facts, name)
}

// restriction is what the deny and ask rules say of an operation and of all those
// whose work it always does. The latter need no allow rule of their own, so that
// a profile can allow vm_run without allowing each of its steps.
func (p Profile) restriction(facts op.Facts, name string) verdict {
	if anyRuleMatches(p.Deny, facts, name) {
		return deny
	}
	strictest := allow
	if anyRuleMatches(p.Ask, facts, name) {
		strictest = ask
	}
	for _, part := range facts.AmountsTo {
		strictest = max(strictest, p.restriction(p.factsOf(part), name))
	}
	return strictest
}

func anyRuleMatches(rules []string, facts op.Facts, name string) bool {
	return slices.ContainsFunc(rules, func(rule string) bool {
		operations, names := splitRule(rule)
		return matchesOperation(operations, facts) && matchesGlob(names, name)
	})
}

// splitRule returns a rule's two patterns. A rule that names no VMs is for all.
func splitRule(rule string) (operations, names string) {
	operations, names, scoped := strings.Cut(rule, ":")
	if !scoped {
		names = "*"
	}
	return operations, names
}

// matchesOperation takes a glob of names, an effect such as @read, or config.SandboxRule.
func matchesOperation(pattern string, facts op.Facts) bool {
	if strings.EqualFold(pattern, config.SandboxRule) {
		return facts.Sandbox == op.InSandbox
	}
	return strings.EqualFold(pattern, "@"+string(facts.Effect)) || matchesGlob(pattern, facts.Name)
}

// matchesGlob ignores letter case, as the names of VMs do.
func matchesGlob(pattern, word string) bool {
	// Package config has checked the pattern.
	matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(word))
	return matched
}

func matchesAnyGlob(patterns []string, word string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchesGlob(pattern, word) })
}
