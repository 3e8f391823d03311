package machine_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// A supervisor also holds its VM just before it records a start, and just after it has
// recorded the end.
func TestForcedCallsEndASupervisorThatTheRecordDoesNotShow(t *testing.T) {
	svc := machinetest.New(t)
	for name, call := range map[string]func(context.Context, *store.VM, store.Frozen) error{
		"stop": func(ctx context.Context, v *store.VM, _ store.Frozen) error {
			_, err := svc.VMs.Stop(ctx, v, true)
			return err
		},
		"rm": func(ctx context.Context, v *store.VM, _ store.Frozen) error {
			return svc.VMs.Remove(ctx, v, machine.RemoveOptions{Force: true})
		},
		"revert": func(ctx context.Context, v *store.VM, snapshot store.Frozen) error {
			_, err := svc.VMs.Revert(ctx, v, snapshot, machine.RevertOptions{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := machinetest.Running(t, svc, name)
			snapshot, _, err := svc.VMs.Snapshot(t.Context(), v, "")
			rig.Must(t, err)
			supervisor := v.Status.PID
			machinetest.Freeze(t, v)
			rig.Must(t, v.Update(func(r *store.Record) { r.Status = store.Status{State: api.StateStopped} }))

			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			urgency := store.Forced
			if name == "revert" {
				urgency = store.InOrder
			}
			rig.Must(t, machine.InTurn(ctx, v, name, urgency, func() error { return call(ctx, v, snapshot) }))
			rig.Eventually(t, "the supervisor has ended", func() bool { return syscall.Kill(supervisor, 0) != nil })
		})
	}
}
