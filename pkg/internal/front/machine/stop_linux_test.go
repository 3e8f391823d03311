package machine_test

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/tests/rig"
)

func TestWriteSurvivesEveryWayOfEndingAPausedVM(t *testing.T) {
	svc := machinetest.New(t)
	forceStop := func(ctx context.Context, v *store.VM) error {
		_, err := svc.VMs.Stop(ctx, v, true)
		return err
	}
	stop := func(ctx context.Context, v *store.VM) error {
		_, err := svc.VMs.Stop(ctx, v, false)
		return err
	}
	type step = func(context.Context, *store.VM) error
	for name, steps := range map[string][]step{
		"stop":               {stop},
		"force":              {forceStop},
		"suspend-then-stop":  {svc.VMs.Suspend, stop},
		"suspend-then-force": {svc.VMs.Suspend, forceStop},
	} {
		t.Run(name, func(t *testing.T) {
			v := machinetest.Running(t, svc, name)
			machinetest.Sh(t, svc, v, "echo kept >file")
			rig.Must(t, svc.VMs.Pause(t.Context(), v))
			for _, step := range steps {
				rig.Must(t, step(t.Context(), v))
			}
			rig.Equal(t, "state", v.Status.State, api.StateStopped)
			rig.Must(t, svc.VMs.Start(t.Context(), v, machine.StartOptions{}))
			rig.Equal(t, "the file", machinetest.Sh(t, svc, v, "cat file"), "kept")
		})
	}
}

func TestPowerCutLosesWhatWasNotSynced(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	machinetest.Sh(t, svc, v, "echo lost >file")
	stopped, err := svc.VMs.Stop(t.Context(), v, true)
	rig.Must(t, err)
	rig.Equal(t, "the cost", stopped, machine.Stopped{})
	rig.Must(t, svc.VMs.Start(t.Context(), v, machine.StartOptions{}))
	rig.Equal(t, "the files", machinetest.Sh(t, svc, v, "ls"), "")
}

func TestDeletingAGuestThatWillNotShutDownKeepsItsWrites(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	machinetest.Sh(t, svc, v, "touch "+fake.IgnorePowerOff+"; echo kept >file")
	rig.Must(t, svc.VMs.Remove(t.Context(), v, machine.RemoveOptions{Force: true}))

	rig.Must(t, svc.Home.Trashed()[0].Recover(t.Context(), "box", 0))
	v, err := svc.Home.Find("box")
	rig.Must(t, err)
	rig.Must(t, svc.VMs.Start(t.Context(), v, machine.StartOptions{}))
	rig.Equal(t, "the file", machinetest.Sh(t, svc, v, "cat file"), "kept")
}

func TestOnlyAForcedStopDropsASavedMemory(t *testing.T) {
	svc := machinetest.New(t)
	for name, force := range map[string]bool{"gentle": false, "forced": true} {
		v := machinetest.Running(t, svc, name)
		rig.Must(t, svc.VMs.Suspend(t.Context(), v))
		stopped, err := svc.VMs.Stop(t.Context(), v, force)
		rig.Must(t, err)
		rig.Equal(t, name+" stop", stopped, machine.Stopped{MemoryDropped: force})
		rig.Equal(t, "state", v.Status.State, api.StateStopped)
		rig.Equal(t, "saved memories", len(rig.Glob(t, v.Path("*.state"))), 0)
	}
}

func TestSuspendedVMThatCannotWakeKeepsItsMemory(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	rig.Must(t, svc.VMs.Suspend(t.Context(), v))
	noRoom := func(context.Context, *store.VM) error { return errdefs.New(api.CodeLimitExceeded, "no room") }
	full := services.New(svc.Home, svc.Settings, services.Options{Admission: noRoom})
	_, err := full.VMs.Stop(t.Context(), v, false)
	rig.Contains(t, errdefs.From(err).Hint, "stop --force box")
	rig.Must(t, v.Reload())
	rig.Equal(t, "state", v.Status.State, api.StateSuspended)
}

func TestForcedCallsEndAStuckVM(t *testing.T) {
	svc := machinetest.New(t)
	calls := map[string]func(*testing.T, *store.VM, store.Frozen){
		"stop": func(t *testing.T, v *store.VM, _ store.Frozen) {
			stopped, err := svc.VMs.Stop(t.Context(), v, true)
			rig.Must(t, err)
			rig.Equal(t, "the cost", stopped, machine.Stopped{Killed: true})
			rig.Equal(t, "state", v.Status.State, api.StateStopped)
		},
		"rm": func(t *testing.T, v *store.VM, _ store.Frozen) {
			rig.Must(t, svc.VMs.Remove(t.Context(), v, machine.RemoveOptions{Force: true}))
			_, err := svc.Home.Find(v.Name)
			rig.Equal(t, "it has gone", errdefs.Is(err, api.CodeNotFound), true)
		},
		"revert": func(t *testing.T, v *store.VM, snapshot store.Frozen) {
			reverted, err := svc.VMs.Revert(t.Context(), v, snapshot, machine.RevertOptions{})
			rig.Must(t, err)
			rig.Equal(t, "notices", len(reverted.Notices), 1)
			rig.Equal(t, "output", machinetest.Sh(t, svc, v, "echo back"), "back")
		},
	}
	faults := map[string]func(*testing.T, *store.VM){
		"frozen":    machinetest.Freeze,
		"no-socket": func(t *testing.T, v *store.VM) { rig.Must(t, os.Remove(v.Status.Socket)) },
	}
	for faultName, fault := range faults {
		for callName, call := range calls {
			t.Run(callName+"-"+faultName, func(t *testing.T) {
				t.Parallel()
				v := machinetest.Running(t, svc, callName+"-"+faultName)
				snapshot, _, err := svc.VMs.Snapshot(t.Context(), v, "")
				rig.Must(t, err)
				supervisor := v.Status.PID
				bystander := recordBystanderPID(t, v)
				v.Status.PID = supervisor
				fault(t, v)

				rig.Must(t, v.Reload())
				call(t, v, snapshot)
				rig.Eventually(t, "the supervisor has ended", func() bool { return syscall.Kill(supervisor, 0) != nil })
				ended, _ := syscall.Wait4(bystander, nil, syscall.WNOHANG, nil)
				rig.Equal(t, "the process that ended in its place", ended, 0)
			})
		}
	}
}

// recordBystanderPID has the VM's record name another process, as after an id is used again.
func recordBystanderPID(t *testing.T, v *store.VM) (pid int) {
	bystander := exec.CommandContext(t.Context(), "sleep", "600")
	rig.Must(t, bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })
	rig.Must(t, v.Update(func(r *store.Record) { r.Status.PID = bystander.Process.Pid }))
	return bystander.Process.Pid
}
