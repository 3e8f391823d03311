package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Start is vm_start.
var Start = &def[StartArgs, Changed]{
	Info: op.Info{
		Name: "vm_start", Title: "Start a VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Start a VM made by vm_create or vm_clone, and return when vm_exec can be called, or with a notice that the guest has no agent. " +
			"A stopped or crashed VM boots from its disk; a paused or suspended one carries on where it was; a running one is left alone. " +
			"A boot that fails returns the end of the console. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *StartArgs) (op.Needs, error) {
		v, needs, err := resolveVM(c, &in.Name)
		if err != nil {
			return needs, err
		}
		needs.Config = &v.Config
		in.reverts = in.Restore && v.Status.State != api.StateSuspended
		if in.reverts {
			needs.Implies = []string{"vm_revert"}
			needs.Before = given(v.Record)
			in.needLoss(c, &needs, v.Owner, presentStateOf(v))
			// Run reports that there is none, once the caller is known to be allowed.
			snapshot, _ := machine.FindSnapshot(v, "", true)
			if snapshot.ID != "" {
				needs.Config.Hardware = snapshot.Config.Hardware
			}
			err = pinRestored(c, snapshot)
		}
		if in.GUI {
			needs.Implies = append(needs.Implies, View.Name)
		}
		return needs, err
	},
	Run: start,
}

// StartArgs are the arguments of vm_start.
type StartArgs struct {
	Name    string `json:"name" desc:"The VM to start, from vm_list." pattern:"name"`
	Restore bool   `json:"restore,omitempty" desc:"Start a stopped VM from its latest snapshot with memory, which sends its present state to the trash."`
	GUI     bool   `json:"gui,omitempty" desc:"Show its screen to the person at the host."`
	PurgeArg
	SlotArg

	// reverts says that the gate has judged the call as a revert.
	reverts bool
}

// pinRestored holds a restore to the snapshot that was the latest when it was judged.
func pinRestored(c *call, snapshot store.Frozen) error {
	return pinBundle(c, op.SnapshotTarget, "the latest snapshot", snapshot)
}

func start(ctx context.Context, c *call, in StartArgs) (Changed, error) {
	v, err := findVM(c, in.Name)
	if err != nil {
		return Changed{}, err
	}
	var notices []string
	if state := v.Status.State; in.Restore && state.Live() {
		return Changed{}, errdefs.New(api.CodeWrongState, "%s is %s already", v.Name, state).
			WithHint("Take it back to a snapshot with `mirage revert %s` (vm_revert).", v.Name)
	} else if in.reverts && state != api.StateSuspended {
		snapshot, err := machine.FindSnapshot(v, "", true)
		if err != nil {
			return Changed{}, err
		}
		if err := pinRestored(c, snapshot); err != nil {
			return Changed{}, err
		}
		reverted, err := c.Host.Revert(ctx, v, snapshot, skipsTrash(c, in.Purge))
		if err != nil {
			return Changed{}, err
		}
		notices = append([]string{notice.Remark("Went back to the snapshot " + snapshot.Name + ".")}, undoNotices(v, reverted)...)
	}
	err = machine.AwaitSlot(ctx, in.WaitForSlot, func() error { return c.Host.Start(ctx, v, machine.StartOptions{GUI: in.GUI}) })
	if in.reverts && len(notices) > 0 {
		notices, err = revertStands(v, notices, err)
	}
	if err == nil && in.GUI && !v.Status.Window {
		notices = append(notices, viewInPlaceOfWindow(ctx, c, v.Name))
	}
	return started(v, notices...), err
}

// Stop is vm_stop.
var Stop = &def[StopArgs, Changed]{
	Info: op.Info{
		Name: "vm_stop", Title: "Stop a VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Shut a VM down and free its memory. Its disk stays, so vm_start boots it again; vm_delete removes it. Commands that run in it " +
			"end, and a suspended VM is woken to shut down. A guest that does not shut down in time has its power cut, and the result says so. " +
			"Stopping a stopped VM does nothing. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *StopArgs) (op.Needs, error) {
		v, needs, err := resolveVM(c, &in.Name)
		if err != nil {
			return needs, err
		}
		// The guest runs while it shuts down, with its network and mounts.
		if v.Status.State == api.StateSuspended && !in.Force {
			needs.Config, needs.Implies = &v.Config, []string{"vm_start"}
		}
		needLossByStop(c, &needs, v)
		return needs, nil
	},
	Run: func(ctx context.Context, c *call, in StopArgs) (Changed, error) {
		v, err := findVM(c, in.Name)
		if err != nil {
			return Changed{}, err
		}
		notices, err := stop(ctx, c, v, in.Force)
		return changed(v, notices...), err
	},
}

// StopArgs are the arguments of vm_stop.
type StopArgs struct {
	Name  string `json:"name" desc:"The VM to stop, from vm_list." pattern:"name"`
	Force bool   `json:"force,omitempty" desc:"Cut the power at once, losing unsynced writes and any saved memory. Ends a stuck VM too."`
}

// needLossByStop adds to needs what it takes to stop the VM of a run, which destroys it.
func needLossByStop(c *call, needs *op.Needs, v *store.VM) {
	if v.Role != store.Kept {
		needs.Implies = append(needs.Implies, deletionOf(c, v, true)...)
		needs.Risks = lossOf(c, v.Owner, "the throw-away VM "+v.Name)
	}
}

func stop(ctx context.Context, c *call, v *store.VM, force bool) (notices []string, err error) {
	stopped, err := c.Host.Stop(ctx, v, force)
	if stopped.PowerCut {
		notices = append(notices, "The guest did not shut down in time, so its power was cut.")
	}
	if stopped.MemoryDropped {
		notices = append(notices, "Its saved memory was dropped, so its programs did not shut down.")
	}
	if stopped.Killed {
		notices = append(notices, "Its supervisor did not answer, and was killed.")
	}
	if v.Role != store.Kept {
		v.Status = store.Status{State: api.StateStopped, Reason: "it was the VM of a run, and has been destroyed"}
	}
	return notices, err
}

// Restart is vm_restart.
var Restart = &def[RestartArgs, Changed]{
	Info: op.Info{
		Name: "vm_restart", Title: "Restart a VM", Toolset: op.Manage, Effect: op.Change, Overwrites: true,
		Description: "Shut a VM down and boot it again from its disk, as vm_stop and vm_start would. Use it when the guest hangs, or to apply " +
			"hardware changes from vm_configure. Running commands end. Returns the VM's state when vm_exec can be called.",
	},
	Resolve: func(_ context.Context, c *call, in *RestartArgs) (op.Needs, error) {
		v, needs, err := resolveVM(c, &in.Name)
		if err != nil {
			return needs, err
		}
		needs.Config, needs.Implies = &v.Config, []string{"vm_stop", "vm_start"}
		needLossByStop(c, &needs, v)
		return needs, nil
	},
	Run: func(ctx context.Context, c *call, in RestartArgs) (Changed, error) {
		v, err := findVM(c, in.Name)
		if err != nil {
			return Changed{}, err
		}
		notices, err := stop(ctx, c, v, in.Force)
		if err == nil {
			err = c.Host.Start(ctx, v, machine.StartOptions{})
		}
		return started(v, notices...), err
	},
}

// RestartArgs are the arguments of vm_restart.
type RestartArgs struct {
	Name  string `json:"name" desc:"The VM to restart, from vm_list." pattern:"name"`
	Force bool   `json:"force,omitempty" desc:"Cut the power rather than shut down first."`
}

// Pause is vm_pause.
var Pause = &def[PauseArgs, Changed]{
	Info: op.Info{
		Name: "vm_pause", Title: "Pause a VM", Toolset: op.Manage, Effect: op.Change, Idempotent: true,
		Description: "Halt a running VM's processors, once it has flushed its caches. It keeps its memory on the host but uses no CPU, and commands in it stand still until " +
			"vm_resume. To free the memory too, use vm_suspend. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *PauseArgs) (op.Needs, error) { return needVM(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in PauseArgs) (Changed, error) {
		return transition(ctx, c, in.Name, c.Host.Pause, halted)
	},
}

// PauseArgs are the arguments of vm_pause.
type PauseArgs struct {
	Name string `json:"name" desc:"The running VM to pause." pattern:"name"`
}

// Resume is vm_resume.
var Resume = &def[ResumeArgs, Changed]{
	Info: op.Info{
		Name: "vm_resume", Title: "Resume a VM", Toolset: op.Manage, Effect: op.Change, Idempotent: true,
		Description: "Let a VM carry on after vm_pause or vm_suspend, with its processes as they were and its clock put right. Unlike vm_start it " +
			"refuses a stopped VM. If a saved memory no longer fits the host, the VM boots from its disk and the result says so. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *ResumeArgs) (op.Needs, error) { return needGuest(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in ResumeArgs) (Changed, error) {
		return transition(ctx, c, in.Name, c.Host.Resume, started)
	},
}

// ResumeArgs are the arguments of vm_resume.
type ResumeArgs struct {
	Name string `json:"name" desc:"The paused or suspended VM." pattern:"name"`
}

// Suspend is vm_suspend.
var Suspend = &def[SuspendArgs, Changed]{
	Info: op.Info{
		Name: "vm_suspend", Title: "Suspend a VM", Toolset: op.Manage, Effect: op.Change, Idempotent: true,
		Description: "Save a running VM's memory to disk and free all that it held on the host. Its processes carry on after vm_resume or the next " +
			"vm_exec, even if the host has restarted, and so do its jobs. vm_pause is quicker but keeps the memory. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *SuspendArgs) (op.Needs, error) { return needVM(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in SuspendArgs) (Changed, error) {
		return transition(ctx, c, in.Name, c.Host.Suspend, halted)
	},
}

// SuspendArgs are the arguments of vm_suspend.
type SuspendArgs struct {
	Name string `json:"name" desc:"The running VM to suspend." pattern:"name"`
}

// halted is the result of a pause or a suspend, which says if the guest did not sync first.
func halted(v *store.VM, notices ...string) Changed {
	return changed(v, append(notices, unsynced(v.Files)...)...)
}

func transition(ctx context.Context, c *call, name string, change func(context.Context, *store.VM) error, report func(*store.VM, ...string) Changed) (Changed, error) {
	v, err := findVM(c, name)
	if err != nil {
		return Changed{}, err
	}
	err = change(ctx, v)
	return report(v), err
}
