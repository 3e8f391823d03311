package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Configure is vm_configure.
var Configure = &def[ConfigureArgs, ConfigureResult]{
	Info: op.Info{
		Name: "vm_configure", Title: "Change a VM's settings", Toolset: op.Manage, Effect: op.Change, Overwrites: true, Idempotent: true,
		EmptyClears: true,
		Description: "Change an existing VM: its size, screen, network rules, mounts, lifetime or name. What is left out stays as it is, and a list " +
			"replaces the old one, but mounts are added. Network rules, mounts, lifetime and name change at once, also on a running VM. Hardware changes at the next " +
			"boot (vm_restart), and the result lists what is waiting for that. A Linux guest's file system grows with its disk.",
	},
	Resolve: func(_ context.Context, c *call, in *ConfigureArgs) (op.Needs, error) {
		v, needs, err := resolveVM(c, &in.Name)
		if err != nil {
			return needs, err
		}
		if err := in.resolve(c); err != nil {
			return needs, err
		}
		if in.NewName != "" {
			needs.Creates, needs.Renames = []string{in.NewName}, true
		}
		needs.Implies = in.later(deletionOf(c, v, false))
		if in.Autostart != nil && *in.Autostart {
			needs.Implies = append(needs.Implies, "vm_start")
		}
		if slices.Contains(needs.Implies, "vm_delete") && skipsTrash(c, false) {
			needs.Risks = lossOf(c, v.Owner, "the VM "+v.Name+", when its time is up,")
		}
		needs.Before, needs.Config = given(v.Record), &v.Config
		return needs, cmp.Or(v.Err, in.applyTo(c, &v.Record))
	},
	Run: configure,
}

// ConfigureArgs are the arguments of vm_configure.
type ConfigureArgs struct {
	Name    string `json:"name" desc:"The VM to change." pattern:"name"`
	NewName string `json:"new_name,omitempty" desc:"Another name for it." pattern:"name"`
	MachineArgs
	Unmount []string `json:"unmount,omitempty" desc:"Guest paths of the mounts to drop, from vm_info." max:"32"`
	LifetimeArgs
	Autostart *bool `json:"autostart,omitempty" desc:"Whether mirage autostart starts it, as at login."`
	Eject     bool  `json:"eject,omitempty" desc:"Take the installer's ISO out of its drive, for good."`
}

func (a ConfigureArgs) applyTo(c *call, r *store.Record) error {
	diskMB, expires, deadline := r.Config.DiskMB, r.Lifetime.Expires, r.Lifetime.Deadline()
	networkBefore := given(*r).Network
	unmount(&r.Config, a.Unmount)
	if err := cmp.Or(a.MachineArgs.apply(&r.Config), machine.CheckGrowth(diskMB, r.Config.DiskMB), a.LifetimeArgs.apply(c, &r.Lifetime)); err != nil {
		return err
	}
	if err := machine.CheckMinimum(r.Config); err != nil {
		return err
	}
	if a.Net != "" || a.Allow != nil || a.Secrets != nil {
		a.noteAuthor(c, networkBefore, &r.Config.Network)
		omitImpliedAuthor(r)
	}
	r.Lifetime.Autostart = *cmp.Or(a.Autostart, &r.Lifetime.Autostart)
	if a.TTLS == nil {
		return nil
	}
	// The wait for a first start begins again, though under a profile's limit it ends no later.
	if lifetime := &r.Lifetime; !lifetime.Unstarted.IsZero() {
		lifetime.Unstarted = time.Now().UTC()
		if gained := lifetime.Deadline().Sub(deadline); c.Grant.TTL > 0 && gained > 0 {
			lifetime.Unstarted = lifetime.Unstarted.Add(-gained)
		}
	}
	renewed := time.Now().UTC().Add(time.Duration(*a.TTLS) * time.Second)
	switch limited := c.Grant.TTL > 0 && !expires.IsZero(); {
	case limited && renewed.After(expires):
		return errdefs.New(api.CodeDenied, "your profile does not let a VM's life be extended").WithHint("Carry on in a copy from vm_clone.")
	case *a.TTLS > 0 && (limited || r.Status.State.Live()):
		r.Lifetime.Expires = renewed
	default:
		r.Lifetime.Expires = time.Time{}
	}
	return nil
}

// omitImpliedAuthor spares a VM the restart that an older supervisor would need for that field.
// Without it, a network counts as its VM's owner's.
func omitImpliedAuthor(r *store.Record) {
	implied := vm.ByAgent
	if r.Owner == "" {
		implied = vm.ByPerson
	}
	if r.HasOlderSupervisor() && r.Config.Network.Author == implied {
		r.Config.Network.Author = ""
	}
}

// ConfigureResult is the result of vm_configure.
type ConfigureResult struct {
	Changed
	Pending []string `json:"pending" desc:"The settings that take effect only at the next boot."`
}

func configure(ctx context.Context, c *call, in ConfigureArgs) (result ConfigureResult, err error) {
	v, err := findVM(c, in.Name)
	if err != nil {
		return result, err
	}
	if v.Role != store.Kept && in.NewName != "" {
		return result, errdefs.New(api.CodeWrongState, "%s ends with its command, so it cannot be renamed", v.Name).
			WithHint("Keep a copy with `mirage clone %s %s` (vm_clone).", v.Name, in.NewName)
	}
	before, wanted := v.Config.Network, v.Record
	if err := cmp.Or(v.Err, in.applyTo(c, &wanted)); err != nil {
		return result, err
	}
	if err := checkRemount(c, v, wanted.Config); err != nil {
		return result, err
	}
	if in.NewName != "" && !strings.EqualFold(in.NewName, v.Name) {
		if err := c.Host.Home.CheckFree(in.NewName); err != nil {
			return result, err
		}
	}
	if err := in.beginMounts(c); err != nil {
		return result, err
	}
	// Applied afresh under the record's lock, so that a change made meanwhile stays.
	change := func(r *store.Record) error {
		mounts := slices.Clone(r.Config.Mounts)
		if err := in.applyTo(c, r); err != nil {
			return err
		}
		return in.keepHidden(v, mounts, r.Config.Mounts)
	}
	err = c.Host.Change(ctx, v, machine.Changes{Record: change, Name: in.NewName, Eject: in.Eject})
	if err != nil {
		return result, err
	}
	result = ConfigureResult{Changed: changed(v, withdrawn(before, v.Config.Network)...), Pending: pending(v)}
	result.Notices = append(result.Notices, in.hiddenCredentials(v.Config)...)
	if in.allowIsUnenforced(v.Config.Network) {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"Its network mode stays %s, so it can reach the whole internet. To hold it to the allowed hosts, add --net allowlist (net).", v.Config.Network.Mode))
	}
	if in.Autostart != nil && *in.Autostart {
		result.Notices = append(result.Notices, notice.Remark("`mirage autostart` starts it; `mirage autostart install` has that run at each login."))
	}
	return result, nil
}

// withdrawn names what a new list has left out, since a caller may have meant to add to the old one.
func withdrawn(before, now vm.Network) (notices []string) {
	lost := func(what string, before, now []string) {
		gone := without(before, now)
		if len(gone) > 0 && len(now) > 0 {
			notices = append(notices, "The new list of "+what+" replaces the old one, which also had "+strings.Join(gone, ", ")+".")
		}
	}
	lost("allowed hosts", before.Allow, now.Allow)
	lost("secrets", before.Secrets, now.Secrets)
	return notices
}

// pending names the settings in which a guest that is in memory differs from its record.
func pending(v *store.VM) (settings []string) {
	has, wants := v.Hardware(), v.Config.Hardware
	for _, setting := range []struct {
		name    string
		differs bool
	}{
		{"cpus", has.CPUs != wants.CPUs},
		{"memory_mb", has.MemoryMB != wants.MemoryMB},
		{"disk_mb", has.DiskMB != wants.DiskMB},
		{"display", has.Display != wants.Display},
		{"devices", has.Extras != wants.Extras},
	} {
		if setting.differs {
			settings = append(settings, setting.name)
		}
	}
	return settings
}
