package policy

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Gate is the op.Gate of one home. It lets through a person at the CLI, who could
// edit the profiles anyway.
type Gate struct {
	Home store.Home
	// Recorder gets the purges that a quota causes. It may be nil.
	Recorder op.Recorder
	// Unattended is for calls that repeat by themselves. One that needs approval is
	// refused, and neither files a request nor spends an answer.
	Unattended bool
}

// Admit refuses an operation that the caller's profile does not offer.
func (g Gate) Admit(client op.Client, operation op.Description) (op.Scope, error) {
	if client.Profile == "" {
		return op.Scope{}, nil
	}
	profile, err := Load(g.Home, client)
	if err != nil {
		return op.Scope{}, err
	}
	if !profile.Offers(operation) {
		return op.Scope{}, profile.refuse("does not allow %s", operation.Describe().Name)
	}
	hidesSecret := func(name string) bool { return !anyGlob(profile.Secrets, name) }
	hidesPath := func(path string) bool { return profile.checkPath(path, false, g.Home.Private()) != nil }
	return op.Scope{
		Hides:            profile.hides,
		Network:          profile.Network,
		HidesSecret:      hidesSecret,
		HidesPath:        hidesPath,
		HidesCredentials: profile.AsksAbout(config.RiskCredentials),
		KeepsHidden:      profile.AsksAbout(config.RiskHidden),
		Project:          profile.project(),
	}, nil
}

// hides takes from view other callers' VMs, if the profile says so, and the VMs
// that it closes to every operation.
func (p Profile) hides(name, owner string) bool {
	return p.OwnOnly && owner != p.client.Owner() || anyMatches(p.Deny, op.Info{}, name)
}

// Authorize decides on a call whose names and paths are resolved.
func (g Gate) Authorize(ctx context.Context, intent op.Intent) (op.Grant, error) {
	if intent.Client.Profile == "" {
		return op.Grant{}, nil
	}
	profile, err := Load(g.Home, intent.Client)
	if err != nil {
		return op.Grant{}, err
	}
	byRules, err := profile.checkRules(intent)
	if err != nil {
		return op.Grant{}, err
	}
	if err := profile.checkReach(g.Home, intent); err != nil {
		return op.Grant{}, err
	}
	if err := profile.checkNames(g.Home, intent.Needs); err != nil {
		return op.Grant{}, err
	}
	byCommand, err := profile.consult(ctx, g.Home.Dir, intent)
	if err != nil {
		return op.Grant{}, err
	}
	risks, err := profile.risksOf(g.Home, intent.Needs)
	if err != nil {
		return op.Grant{}, err
	}
	if max(byRules.verdict, byCommand) == ask {
		risks = slices.Insert(risks, 0, askedByRule(intent, byRules.askedParts))
	}
	room := g.planRoom(ctx, profile, intent)
	release, err := profile.reserve(ctx, g.Home, intent, room)
	if err != nil {
		return op.Grant{}, err
	}
	// This comes last, so that nobody is asked about a call that would be refused.
	needsApproval := len(approval.In(g.Home).Ungranted(intent.Client, risks)) > 0
	if needsApproval {
		err = g.approve(ctx, profile, intent, risks)
	}
	if err == nil {
		err = g.makeRoom(ctx, room, intent)
	}
	if err != nil {
		release()
		return op.Grant{}, err
	}
	return op.Grant{TTL: profile.TTL, Approved: needsApproval, Release: release}, nil
}

func (g Gate) approve(ctx context.Context, profile Profile, intent op.Intent, risks []op.Risk) error {
	if g.Unattended {
		return errdefs.New(api.CodeApprovalRequired, "a person has to approve each call of %s, and this one would repeat by itself", intent.Op.Name).
			WithHint("Use the tool, or allow it in the profile %q.", intent.Client.Profile)
	}
	return approval.In(g.Home).Spend(ctx, intent, risks, profile.ApproveAtHost)
}

func makesVMs(intent op.Intent) bool {
	return intent.Op.Name == "vm_run" || intent.Op.Name == "vm_recover" || namesNewVMs(intent.Needs)
}

func namesNewVMs(needs op.Needs) bool { return len(needs.Creates) > 0 && !needs.Renames }

// checkNames spares a caller the usual advice, to use or delete the VM that has the name.
func (p Profile) checkNames(home store.Home, needs op.Needs) error {
	for _, name := range needs.Creates {
		if home.CheckFree(name) == nil {
			continue
		}
		if other, err := home.Find(name); err == nil && p.hides(other.Name, other.Owner) {
			return errdefs.New(api.CodeAlreadyExists, "the name %q is taken by a VM that is not yours", name).WithHint("Pick another name.")
		}
	}
	return nil
}

// judgedVM returns the VM that a name stood for when the call was resolved.
func judgedVM(home store.Home, needs op.Needs, name string) (*store.VM, error) {
	if id, pinned := needs.ID(op.VMTarget, name); pinned {
		return home.ByID(id)
	}
	return home.Find(name) // a call on a job has the name from that job's record
}
