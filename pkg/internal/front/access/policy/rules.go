package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// This file decides what the rules say of a whole call. A call can name several VMs and do the
// work of other operations, its parts. Each is judged as in match.go, and the strictest wins.

// ruling is what the rules say of a call that they do not deny.
type ruling struct {
	verdict verdict
	// askedParts are the other operations whose work the call does, and that a rule asks about.
	askedParts []string
}

// checkRules returns the strictest verdict over every VM that the call names and
// every operation whose work it does.
func (p Profile) checkRules(intent op.Intent) (ruling, error) {
	needs := intent.Needs
	names := slices.Concat(needs.VMs, needs.FormerVMs, needs.Creates)
	if len(names) == 0 {
		names = []string{""} // a call on no VM is still judged, once
	}
	var result ruling
	for _, name := range names {
		result.verdict = max(result.verdict, p.verdictOn(p.asJudged(intent.Op), name))
		if result.verdict == deny {
			return result, p.refuse("does not allow %s%s", intent.Op.Name, onVM(name))
		}
	}
	for _, part := range partsOf(intent, names) {
		verdict := p.judgePart(part)
		result.verdict = max(result.verdict, verdict)
		if verdict == deny {
			const format = "does not allow %s%s, which this call of %s amounts to"
			return result, p.refuse(format, part.operation, part.where(), intent.Op.Name)
		}
		if verdict == ask && !slices.Contains(result.askedParts, part.operation) {
			result.askedParts = append(result.askedParts, part.operation)
		}
	}
	return result, p.checkRename(needs)
}

// part is the work of another operation that a call does.
type part struct {
	operation string
	// vm is empty for work on no VM, or on one that has no name yet.
	vm string
	// anyVM says that the work can reach every VM.
	anyVM bool
	// required says that it has to be allowed. Otherwise it only must not be denied.
	required bool
}

func (p part) where() string {
	if p.anyVM {
		return " on every VM"
	}
	return onVM(p.vm)
}

func (p Profile) judgePart(part part) verdict {
	facts := p.factsOf(part.operation)
	switch {
	case part.anyVM:
		// The work could reach the VM of any rule, so each counts whichever VMs it names.
		unscoped := p
		unscoped.Deny = withoutNames(p.Deny)
		unscoped.Ask = withoutNames(p.Ask)
		return unscoped.restriction(facts, "")
	case part.required:
		return p.verdictOn(facts, part.vm)
	default:
		return p.restriction(facts, part.vm)
	}
}

func withoutNames(rules []string) []string {
	unscoped := make([]string, len(rules))
	for i, rule := range rules {
		unscoped[i], _ = splitRule(rule)
	}
	return unscoped
}

// partsOf returns the work of other operations that a call does on its VMs.
func partsOf(intent op.Intent, names []string) (parts []part) {
	needs := intent.Needs
	making := intent.Op.Making
	add := func(name string, required, implied []string) {
		for _, operation := range required {
			parts = append(parts, part{operation: operation, vm: name, required: true})
		}
		for _, operation := range implied {
			parts = append(parts, part{operation: operation, vm: name, anyVM: needs.AllVMs})
		}
	}
	for _, name := range names {
		switch {
		case intent.Op.Effect == op.Read:
			// Reading a suspended VM wakes it, so the caller also needs vm_start.
			add(name, slices.Concat(needs.Requires, needs.Implies), nil)
		case making == nil || needs.Renames:
			add(name, needs.Requires, needs.Implies)
		case slices.Contains(needs.VMs, name):
			// The VM is one that the call copies.
			add(name, making.SourceRequires, making.SourceImplies)
			if len(needs.Creates) == 0 {
				add("", needs.Requires, needs.Implies) // the copy is the VM of a run, which has no name
			}
		default:
			// The VM is one that the call makes.
			add(name, needs.Requires, slices.Concat(making.NewImplies, needs.Implies))
		}
	}
	for _, work := range needs.ImpliesOn {
		add(work.VM, nil, []string{work.Op})
	}
	return parts
}

// askedByRule returns what a person is shown when an ask rule or the policy command wants
// a call approved.
func askedByRule(intent op.Intent, askedParts []string) op.Risk {
	sentence := intent.Op.Title
	if names := slices.Concat(intent.Needs.VMs, intent.Needs.Creates); len(names) > 0 {
		sentence += ": " + op.Enumerate(names)
	}
	if len(askedParts) > 0 {
		sentence += ". It amounts to " + strings.Join(askedParts, " and ")
	}
	return op.Risk{Sentence: sentence + "."}
}

// checkRename refuses a new name with which a VM would escape a rule that restricts it, or
// come under one that allows more.
func (p Profile) checkRename(needs op.Needs) error {
	if !needs.Renames {
		return nil
	}
	from, to := needs.VMs[0], needs.Creates[0]
	for _, rule := range slices.Concat(p.Deny, p.Ask) {
		if _, names := splitRule(rule); matchesGlob(names, from) && !matchesGlob(names, to) {
			return p.refuse("has the rule %s, which the VM %s would escape as %s", rule, from, to)
		}
	}
	for _, rule := range slices.Concat(p.Allow, p.Ask) {
		if _, names := splitRule(rule); !matchesGlob(names, from) && matchesGlob(names, to) {
			return p.refuse("has the rule %s, which the VM %s would gain as %s", rule, from, to)
		}
	}
	return nil
}

// onVM returns the words that name a VM in a refusal, if there is one.
func onVM(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf(" on the VM %q", name)
}
