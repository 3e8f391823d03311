package ops

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMConfigure, &definition[api.ConfigureArgs, configurePlan, api.ConfigureResult]{
		facts: op.Facts{
			Title: "Change a VM's settings",
			Description: "Change an existing VM: its size, screen, network rules, mounts, defaults for " +
				"commands, labels, services, lifetime or name. What is left out stays as it is. allow and " +
				"secrets replace the old list, and the other lists add to it. All but hardware changes at " +
				"once, also on a running VM. Hardware changes at the next boot (vm_restart), and the " +
				"result lists what is waiting for that. A Linux guest's file system grows with its disk.",
			Toolset:     op.Manage,
			Effect:      op.Change,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesSettings,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			Overwrites:  true,
			Idempotent:  true,
			EmptyClears: true,
		},
		resolve:   resolveConfigure,
		run:       runConfigure,
		fleetView: configureInFleet,
	})
}

// configurePlan holds a change rather than its outcome. The change is applied under the lock
// of the VM's record, so that it does not undo what another call has changed meanwhile.
type configurePlan struct {
	vmPlan[api.ConfigureArgs]
	settings    machineSettings
	checkpoints checkpointSetting
}

func resolveConfigure(_ context.Context, c *Call, args *api.ConfigureArgs) (configurePlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return configurePlan{}, err
	}
	plan := configurePlan{vmPlan: onVM}
	plan.settings, err = resolveSettings(c, args.MachineArgs)
	if err != nil {
		return plan, err
	}
	plan.settings.defaults, err = resolveDefaults(args.DefaultsArgs, args.UnsetArgs)
	if err != nil {
		return plan, err
	}
	if args.NewName != "" {
		plan.Creates = []string{args.NewName}
		plan.Renames = true
	}
	needLifetime(&plan.Needs, args.LifetimeArgs, deletionOf(c, v, false))
	plan.checkpoints = resolveCheckpoints(c, &plan.Needs, args.CheckpointsArg, v)
	if plan.turnsAutostartOn() {
		plan.Imply(api.VMStart)
	}
	if expires(args.LifetimeArgs) && skipsTrash(c, false) {
		plan.AddRisks(lossOf(c, v.Owner, "the VM "+v.Name+", when its time is up,")...)
	}

	changed, err := plan.preview(c, v)
	if err != nil {
		return plan, err
	}
	plan.Before = givenConfig(v.Record)
	plan.Config = &changed.Config
	plan.settings.defaults.need(&plan.Needs)
	return plan, nil
}

func (p configurePlan) turnsAutostartOn() bool { return p.args.Autostart != nil && *p.args.Autostart }

// preview returns the record that the change would give a VM.
func (p configurePlan) preview(c *Call, v *store.VM) (store.Record, error) {
	if v.Err != nil {
		return store.Record{}, v.Err
	}
	record := v.Record
	err := p.apply(c, &record)
	return record, err
}

func (p configurePlan) apply(c *Call, r *store.Record) error {
	before := *r
	unmount(&r.Config, p.args.Unmount)
	if err := p.settings.apply(&r.Config); err != nil {
		return err
	}
	if p.args.UnsetCwd && r.Workspace != nil {
		r.Config.Process.Dir = r.Workspace.Guest
		p.settings.defaults.applyFolder(&r.Config)
	}
	if err := p.settings.defaults.checkImageService(r.Config); err != nil {
		return err
	}
	if err := checkVolumeChange(before, r.Config.Volumes); err != nil {
		return err
	}
	if err := blueprint.CheckGrowth(before.Config.DiskMB, r.Config.DiskMB); err != nil {
		return err
	}
	if err := applyLifetime(c, p.args.LifetimeArgs, &r.Lifetime); err != nil {
		return err
	}
	if err := blueprint.CheckMinimum(r.Config); err != nil {
		return err
	}
	if p.settings.changesNetwork() {
		p.settings.noteAuthor(givenConfig(before).Network, &r.Config.Network)
		omitImpliedAuthor(r)
	}
	setIfGiven(&r.Checkpoints.Keep, p.args.Checkpoints)
	setIfGiven(&r.Lifetime.Autostart, p.args.Autostart)
	if p.args.TTLS != nil {
		return restartTTL(c, r, before.Lifetime)
	}
	return nil
}

// unmount drops what is at some of a guest's paths. One that has nothing is no error.
func unmount(config *vm.Config, guestPaths []string) {
	for _, dir := range guestPaths {
		config.Unmount([]string{path.Clean(dir)})
	}
}

// omitImpliedAuthor lets a person close at once the network of a VM that has run since before
// an upgrade. Its supervisor does not know the field, and without it the network is its owner's.
func omitImpliedAuthor(r *store.Record) {
	implied := vm.ByAgent
	if r.Owner == "" {
		implied = vm.ByPerson
	}
	if r.HasOlderSupervisor() && r.Config.Network.Author == implied {
		r.Config.Network.Author = ""
	}
}

func runConfigure(ctx context.Context, c *Call, plan configurePlan) (api.ConfigureResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.ConfigureResult, error) {
		if err := plan.check(c, v); err != nil {
			return api.ConfigureResult{}, err
		}
		ofHost, err := plan.checkpoints.checkHost(ctx, c, v.Hardware())
		if err != nil {
			return api.ConfigureResult{}, err
		}
		if err := plan.settings.mounts.noteWritable(c); err != nil {
			return api.ConfigureResult{}, err
		}
		volumes, err := c.Home.MakeVolumes(ctx, plan.settings.mounts.volumes, c.Client.Owner())
		if err != nil {
			return api.ConfigureResult{}, err
		}
		plan.settings.mounts.volumes = volumes
		configBefore := v.Config
		change := func(r *store.Record) error {
			mountsBefore := slices.Clone(r.Config.Mounts)
			if err := plan.apply(c, r); err != nil {
				return err
			}
			return plan.settings.mounts.keepHidden(v, mountsBefore, r.Config.Mounts)
		}
		changes := machine.Changes{Record: change, Name: plan.args.NewName, Eject: plan.args.Eject}
		if err := c.VMs.Change(ctx, v, changes); err != nil {
			return api.ConfigureResult{}, err
		}
		ofPruning := plan.checkpoints.prune(ctx, c, v)
		notices := slices.Concat(plan.notices(configBefore, v.Config), ofHost, ofPruning)
		return api.ConfigureResult{VMResult: vmResult(v, notices...), Pending: pendingSettings(v)}, nil
	})
}

// check finds what would make the change fail half way. It looks at the host's folders, so
// it comes after the gate.
func (p configurePlan) check(c *Call, v *store.VM) error {
	newName := p.args.NewName
	if v.Role != store.Kept && newName != "" {
		return errdefs.New(api.CodeWrongState, "%s ends with its command, so it cannot be renamed", v.Name).
			WithHint("Keep a copy with `mirage clone %s %s` (vm_clone).", v.Name, newName)
	}
	if err := p.checkpoints.checkVM(c, v); err != nil {
		return err
	}
	changed, err := p.preview(c, v)
	if err != nil {
		return err
	}
	if err := checkRemount(c, v, changed.Config); err != nil {
		return err
	}
	if newName != "" && !strings.EqualFold(newName, v.Name) {
		return c.Home.CheckFree(newName)
	}
	return nil
}

// checkRemount returns why a VM cannot change to the mounts of config.
func checkRemount(c *Call, v *store.VM, config vm.Config) error {
	samePaths := slices.Equal(v.Config.GuestPaths(), config.GuestPaths()) &&
		slices.Equal(v.Config.LocalDirs, config.LocalDirs) && slices.Equal(v.Config.Volumes, config.Volumes)
	if samePaths && slices.EqualFunc(v.Config.Mounts, config.Mounts, vm.Mount.Equal) {
		return nil
	}
	sameDevices := slices.EqualFunc(v.Config.Mounts, config.Mounts, func(a, b vm.Mount) bool {
		return a.Host == b.Host && a.Guest == b.Guest && a.ReadOnly == b.ReadOnly
	})
	inMemory := v.Status.State.Live() || v.Memory != nil
	if system := config.System(); system.MountsAreDevices && inMemory && !sameDevices {
		const format = "the mounts of a %s guest are devices, which cannot change while it is in memory"
		return errdefs.New(api.CodeUnsupported, format, system.Name).
			WithHint("Stop it first with `mirage stop %s` (vm_stop).", v.Name)
	}
	if len(config.Mounts) > 0 && v.HasOlderSupervisor() {
		const format = "%s was started by an older Mirage, whose mounts protect nothing"
		return errdefs.New(api.CodeWrongState, format, v.Name).
			WithHint("Hand it to this one with `mirage suspend %[1]s` (vm_suspend) and "+
				"`mirage start %[1]s` (vm_start). Its processes carry on.", v.Name)
	}
	return c.VMs.CheckMounts(config)
}

func (p configurePlan) notices(before, now vm.Config) []string {
	notices := slices.Concat(
		withdrawnNotices("allowed hosts", before.Network.Allow, now.Network.Allow),
		withdrawnNotices("secrets", before.Network.Secrets, now.Network.Secrets),
		p.settings.defaults.absentNotices(before),
		p.settings.mounts.hiddenNotices(now),
		p.checkpoints.mountNotices(before.Mounts, now.Mounts),
	)
	if p.settings.allowIsUnenforced(now.Network) {
		notices = append(notices, fmt.Sprintf(
			"Its network mode stays %s, so it can reach the whole internet. "+
				"To hold it to the allowed hosts, add --net allowlist (net).", now.Network.Mode))
	}
	if p.turnsAutostartOn() {
		notices = append(notices, notice.Remark(
			"`mirage autostart` starts it; `mirage autostart install` has that run at each login."))
	}
	return notices
}

// withdrawnNotices names what a new list has left out, since a caller may have meant to add
// to the old one.
func withdrawnNotices(what string, before, now []string) []string {
	gone := without(before, now)
	if len(gone) == 0 || len(now) == 0 {
		return nil
	}
	const format = "The new list of %s replaces the old one, which also had %s."
	return []string{fmt.Sprintf(format, what, strings.Join(gone, ", "))}
}

func configureInFleet(args api.ConfigureArgs) op.FleetView {
	return renameInFleet(args.Name, args.NewName)
}

func renameInFleet(name, newName string) op.FleetView {
	// A change of case keeps the name.
	if strings.EqualFold(name, newName) {
		return op.FleetView{}
	}
	return op.FleetView{NewNames: []string{newName}}
}
