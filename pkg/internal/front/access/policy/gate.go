package policy

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/access/quota"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// This file puts the checks in the order that the package comment gives.

// Gate is the op.Gate of one home. It lets through a person at the CLI, who could
// edit the profiles anyway.
type Gate struct {
	Home store.Home
	// Catalog has the facts of the operations whose work a call does too.
	Catalog op.Catalog
	// Recorder gets the purges that a quota causes. It may be nil.
	Recorder op.Recorder
	// Unattended is for calls that repeat by themselves. One that needs approval is
	// refused, and neither files a request nor spends an answer.
	Unattended bool
}

// Admit refuses an operation that the caller's profile does not offer.
func (g Gate) Admit(client op.Client, operation op.Description) (op.Scope, error) {
	if client.IsPerson() {
		return op.Scope{}, nil
	}
	profile, err := Load(g.Home, g.Catalog, client)
	if err != nil {
		return op.Scope{}, err
	}
	if !profile.Offers(operation) {
		return op.Scope{}, profile.refuse("does not allow %s", operation.Facts().Name)
	}
	return op.Scope{
		Hides:            profile.hides,
		HidesVolume:      profile.hidesVolume,
		Network:          profile.Network,
		HidesSecret:      func(name string) bool { return !matchesAnyGlob(profile.Secrets, name) },
		Outside:          profile.isOutside,
		HidesPath:        func(path string) bool { return profile.checkPath(g.Home, path, reading) != nil },
		AllowsWorkspace:  func(path string) bool { return profile.checkPath(g.Home, path, readingWorkspace) == nil },
		HidesCredentials: profile.AsksAbout(config.RiskCredentials),
		KeepsHidden:      profile.AsksAbout(config.RiskHidden),
		Project:          profile.project(),
	}, nil
}

// hides reports whether a VM does not exist for the caller: because it is another's and the
// profile keeps to its own, or because a rule denies every operation on it.
func (p Profile) hides(name, owner string) bool {
	if p.OwnOnly && owner != p.client.Owner() {
		return true
	}
	// Empty facts match only a rule that is for all operations.
	return anyRuleMatches(p.Deny, op.Facts{}, name)
}

// Authorize decides on a call whose names and paths are resolved.
func (g Gate) Authorize(ctx context.Context, intent op.Intent) (op.Grant, error) {
	if intent.Client.IsPerson() {
		return op.Grant{}, nil
	}
	profile, err := Load(g.Home, g.Catalog, intent.Client)
	if err != nil {
		return op.Grant{}, err
	}
	profile.unresolved = intent.Needs.Unresolved
	risks, err := g.judge(ctx, profile, intent)
	if err != nil {
		return op.Grant{}, err
	}

	account := quota.Account{
		Home:          g.Home,
		Client:        intent.Client,
		Limits:        profile.Quota,
		TrashGivesWay: profile.TTL > 0,
	}
	room := account.PlanRoom(intent, g.mayPurge(ctx, profile, intent))
	release, err := account.Reserve(ctx, intent, room)
	if err != nil {
		return op.Grant{}, err
	}
	// This comes after all checks, so that nobody is asked about a call that would be refused.
	approved, err := g.approve(ctx, profile, intent, risks)
	if err != nil {
		release()
		return op.Grant{}, err
	}
	if err := g.makeRoom(ctx, profile, room, intent); err != nil {
		release()
		return op.Grant{}, err
	}
	return op.Grant{TTL: profile.TTL, Approved: approved, Release: release}, nil
}

// judge refuses what the profile does not allow, and returns what a person has to agree to.
func (g Gate) judge(ctx context.Context, profile Profile, intent op.Intent) ([]op.Risk, error) {
	byRules, err := profile.checkRules(intent)
	if err != nil {
		return nil, err
	}
	if err := profile.checkReach(g.Home, intent); err != nil {
		return nil, err
	}
	if err := profile.checkNames(g.Home, intent.Needs); err != nil {
		return nil, err
	}
	byCommand, err := profile.askCommand(ctx, g.Home.Dir, intent)
	if err != nil {
		return nil, err
	}
	risks, err := profile.risksOf(g.Home, intent)
	if err != nil {
		return nil, err
	}
	if max(byRules.verdict, byCommand) == ask {
		risks = slices.Insert(risks, 0, askedByRule(intent, byRules.askedParts))
	}
	return risks, nil
}

// approve spends a person's approval, if the call needs one, and reports whether it did.
func (g Gate) approve(ctx context.Context, profile Profile, intent op.Intent, risks []op.Risk) (bool, error) {
	approvals := approval.In(g.Home)
	if len(approvals.Ungranted(intent.Client, risks)) == 0 {
		return false, nil
	}
	if g.Unattended {
		const format = "a person has to approve each call of %s, and this one would repeat by itself"
		return false, errdefs.New(api.CodeApprovalRequired, format, intent.Op.Name).
			WithHint("Use the tool, or allow it in the profile %q.", intent.Client.Profile)
	}
	return true, approvals.Spend(ctx, intent, risks, profile.ApproveAtHost)
}

// checkNames refuses a new name that a hidden VM has. The usual advice, to use or delete
// that VM, would be of no help to this caller.
func (p Profile) checkNames(home store.Home, needs op.Needs) error {
	for _, name := range needs.Creates {
		if home.CheckFree(name) == nil {
			continue
		}
		other, err := home.Find(name)
		if err == nil && p.hides(other.Name, other.Owner) {
			return errdefs.New(api.CodeAlreadyExists, "the name %q is taken by a VM that is not yours", name).
				WithHint("Pick another name.")
		}
	}
	return nil
}
