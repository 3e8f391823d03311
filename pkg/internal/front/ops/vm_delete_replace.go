package ops

import (
	"context"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// replacement is the part of a deletion that gives the VM's place to another, its heir.
type replacement struct {
	heir vmRef
	// succession is what the gate has judged, whatever the old VM is given afterwards.
	succession store.Succession
}

// resolveReplacement comes before the old VM is added to needs, since the gate takes the first
// VM for the one that is renamed.
func resolveReplacement(c *Call, needs *op.Needs, old *store.VM, args *api.DeleteArgs) (*replacement, error) {
	heir, err := c.findVM(args.ReplaceWith)
	if err != nil {
		return nil, err
	}
	args.ReplaceWith = heir.Name
	if err := checkReplacement(old, heir); err != nil {
		return nil, err
	}
	needs.AddVM(heir)
	needs.Creates = []string{old.Name}
	needs.Renames = true
	needs.Config = &heir.Config

	// With two VMs of its own, a caller only moves what it has been given already.
	need := needs.Require
	if c.owns(old.Owner) && c.owns(heir.Owner) {
		need = needs.Imply
	}
	need(api.VMConfigure)
	for _, f := range old.Forwards {
		need(api.VMForward)
		moved := newPorts{{Bind: f.Bind, Guest: forward.Port(f.GuestPort), Protocol: f.Protocol()}}
		moved.needExposure(needs, "the VM "+heir.Name)
	}
	lifetime := api.LifetimeArgs{TTLS: &old.Lifetime.TTLSeconds, IdleS: &old.Lifetime.IdleSeconds}
	needLifetime(needs, lifetime, deletionOf(c, heir, false))
	if expires(lifetime) && skipsTrash(c, false) {
		needs.AddRisks(lossOf(c, heir.Owner, "the VM "+heir.Name+", when its time is up,")...)
	}
	if old.Lifetime.Autostart {
		needs.Imply(api.VMStart)
	}

	return &replacement{heir: refTo(heir), succession: store.Succession{
		OldID:       old.ID,
		HeirID:      heir.ID,
		Name:        old.Name,
		Source:      old.Source,
		Forwards:    old.Forwards,
		Lifetime:    old.Lifetime,
		Checkpoints: old.Checkpoints,
	}}, nil
}

func checkReplacement(old, heir *store.VM) error {
	if old.ID == heir.ID {
		return errdefs.New(api.CodeInvalidArgument, "%s cannot take its own place", old.Name).
			WithHint("Name the fork that is to stay.")
	}
	for _, v := range []*store.VM{old, heir} {
		if v.Err != nil {
			return machine.NotRunning(v)
		}
		if v.Role != store.Kept {
			const format = "%s ends with its command, so it cannot replace a VM or be replaced"
			return errdefs.New(api.CodeWrongState, format, v.Name).
				WithHint("Keep a copy with `mirage clone %s NAME` (vm_clone).", v.Name)
		}
	}
	if old.Checkpoints != (store.Checkpoints{}) && heir.HasOlderSupervisor() {
		const format = "%s was started by an older Mirage, so it cannot take over the checkpoints setting of %s"
		return errdefs.New(api.CodeWrongState, format, heir.Name, old.Name).
			WithHint("Hand it to this one with `mirage suspend %[1]s` (vm_suspend) and "+
				"`mirage start %[1]s` (vm_start). Its processes carry on.", heir.Name)
	}
	return nil
}

// runReplacement takes the two turns in order of id, so that two calls cannot wait for each other.
func runReplacement(ctx context.Context, c *Call, plan deletePlan) (api.DeleteResult, error) {
	first, second := plan.vms[0], plan.replacement.heir
	heirIsFirst := second.id < first.id
	if heirIsFirst {
		first, second = second, first
	}
	how := inOrder.unlessDryRun(plan.args.DryRun)
	return inTurn(ctx, c, first, how, func(_ *Call, a *store.VM) (api.DeleteResult, error) {
		return inTurn(ctx, c, second, how, func(_ *Call, b *store.VM) (api.DeleteResult, error) {
			if heirIsFirst {
				return replace(ctx, c, plan, b, a)
			}
			return replace(ctx, c, plan, a, b)
		})
	})
}

func replace(ctx context.Context, c *Call, plan deletePlan, old, heir *store.VM) (api.DeleteResult, error) {
	succession := plan.replacement.succession
	if old.Name != succession.Name {
		const format = "%s has been renamed to %s since this call began"
		return api.DeleteResult{}, errdefs.New(api.CodeWrongState, format, succession.Name, old.Name).
			WithHint("Nothing was changed. Call again with the new name.")
	}
	if err := checkReplacement(old, heir); err != nil {
		return api.DeleteResult{}, err
	}
	if err := machine.CheckRemove(old, machine.RemoveOptions{Force: plan.args.Force}); err != nil {
		return api.DeleteResult{}, err
	}

	result := plan.describe(c, old)
	result.Notices = differenceNotices(old, heir)
	if outlivesLimit(c, succession.Lifetime, heir.Lifetime) {
		succession.Lifetime.TTLSeconds = heir.Lifetime.TTLSeconds
		succession.Lifetime.Expires = heir.Lifetime.Expires
		succession.Lifetime.Unstarted = heir.Lifetime.Unstarted
		result.Notices = append(result.Notices, "It keeps its own time to live, which your profile limits.")
	}
	if !plan.args.DryRun {
		notices, err := c.VMs.Replace(ctx, old, heir, succession, plan.args.Force)
		if err != nil {
			return api.DeleteResult{}, err
		}
		result.Notices = slices.Concat(result.Notices, notices, closedForwardNotices(heir))
	}
	result.Replacement = new(summarize(heir))
	return result, nil
}

// outlivesLimit reports whether an inherited lifetime would let a VM live longer than it would
// by its own, which a profile with a time to live does not allow.
func outlivesLimit(c *Call, inherited, own store.Lifetime) bool {
	if c.Grant.TTL == 0 || own.TTLSeconds == 0 {
		return false
	}
	// A time to live that has not begun has no end yet.
	return inherited.Expires.IsZero() || own.Expires.IsZero() || inherited.Expires.After(own.Expires)
}

// differenceNotices names what the heir does not take over, where it has something else.
func differenceNotices(old, heir *store.VM) (notices []string) {
	const format = "%s keeps its own %s, which differ from those that %s had."
	was, is := old.Config.Network, heir.Config.Network
	if was.Mode != is.Mode || !slices.Equal(was.Allow, is.Allow) || !slices.Equal(was.Secrets, is.Secrets) {
		notices = append(notices, fmt.Sprintf(format, heir.Name, "network rules", old.Name))
	}
	sameMounts := slices.EqualFunc(old.Config.Mounts, heir.Config.Mounts, vm.Mount.Equal)
	if !sameMounts || !slices.Equal(old.Config.LocalDirs, heir.Config.LocalDirs) {
		notices = append(notices, fmt.Sprintf(format, heir.Name, "mounts", old.Name))
	}
	if !slices.Equal(old.Config.Volumes, heir.Config.Volumes) {
		notices = append(notices, fmt.Sprintf(format, heir.Name, "volumes", old.Name))
	}
	if workspaceFolder(old) != workspaceFolder(heir) {
		notices = append(notices, fmt.Sprintf("%s and %s do not have the same workspace.", heir.Name, old.Name))
	}
	return notices
}

// workspaceFolder returns the host folder that a VM's changes are applied to, or "".
func workspaceFolder(v *store.VM) string {
	if v.Workspace == nil {
		return ""
	}
	return v.Workspace.Host
}
