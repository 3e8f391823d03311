package machine_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// unservable is a change that a supervisor refuses.
func unservable(r *store.Record) error {
	r.Config.Network = vm.Network{Mode: api.NetAllowlist, Allow: []string{"not a host"}}
	r.Config.MemoryMB++
	return nil
}

func TestOfTwoChangesAtOnceOnlyTheFailedOneIsUndone(t *testing.T) {
	svc := machinetest.New(t)
	before := machinetest.Running(t, svc, "box").Config
	const rounds = 10
	for range rounds {
		other, err := svc.Home.Find("box")
		rig.Must(t, err)
		v, err := svc.Home.Find("box")
		rig.Must(t, err)
		failed := make(chan error)
		go func() {
			failed <- svc.VMs.Change(t.Context(), other, machine.Changes{Record: unservable, Name: "renamed"})
		}()
		rig.Must(t, svc.VMs.Reconfigure(t.Context(), v, func(r *store.Record) { r.Config.CPUs++ }))
		rig.Equal(t, "the other change fails", <-failed != nil, true)
	}

	v, err := svc.Home.Find("box")
	rig.Must(t, err)
	rig.Equal(t, "CPUs", v.Config.CPUs, before.CPUs+rounds)
	rig.Equal(t, "memory", v.Config.MemoryMB, before.MemoryMB)
	rig.Equal(t, "network", v.Config.Network.Mode, before.Network.Mode)
	rig.Equal(t, "host name", machinetest.Sh(t, svc, v, "hostname"), "box")
	rig.Must(t, svc.Home.CheckFree("renamed"))
}

func TestARefusedEjectTakesTheOtherChangesBack(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Running(t, svc, "box")
	rig.Must(t, svc.VMs.Suspend(t.Context(), v))
	rig.Must(t, v.Update(func(r *store.Record) { r.Files.ISO = r.Files.Kernel }))

	idle := func(r *store.Record) error {
		r.Lifetime.IdleSeconds = 5
		return nil
	}
	err := svc.VMs.Change(t.Context(), v, machine.Changes{Record: idle, Name: "renamed", Eject: true})
	rig.Equal(t, "the change fails", err != nil, true)
	v, err = svc.Home.Find("box")
	rig.Must(t, err)
	rig.Equal(t, "the idle limit", v.Lifetime.IdleSeconds, 0)
}
