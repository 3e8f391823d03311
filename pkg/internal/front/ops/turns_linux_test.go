package ops_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// callLine makes a call that is written as an operation's name and its arguments.
func callLine(t *testing.T, line string) error {
	local, err := engine.New(engine.Options{})
	if err != nil {
		return err
	}
	defer local.Close()
	name, args, _ := strings.Cut(line, " ")
	_, err = local.Call(t.Context(), op.Request{Op: name, Args: json.RawMessage(args)})
	return err
}

const (
	revertD  = `vm_revert {"name": "d"}`
	restoreD = `vm_start {"name": "d", "restore": true}`
	stopD    = `vm_stop {"name": "d"}`
	deleteD  = `vm_delete {"name": "d", "force": true, "confirm": true}`
)

func TestCallsDuringAnotherOperationWaitOrNameIt(t *testing.T) {
	for i, first := range []string{revertD, restoreD, stopD, deleteD} {
		t.Run(strings.Fields(first)[0], func(t *testing.T) {
			host := machinetest.New(t)
			v := machinetest.Running(t, host, "d")
			rig.Must(t, callLine(t, `vm_snapshot {"name": "d"}`))
			if first == restoreD {
				rig.Must(t, callLine(t, stopD))
			}
			outcome := make(chan error)
			go func() { outcome <- callLine(t, first) }()
			time.Sleep(time.Duration(i+1) * 5 * time.Millisecond)

			// They give the id, since one of them changes the name.
			others := []string{
				`vm_configure {"name": %q, "new_name": "d2", "cpus": 1}`,
				`vm_clone {"source": %q, "name": "copy"}`,
				`vm_snapshot {"name": %q, "snapshot": "during"}`,
			}
			outcomes := make([]chan error, len(others))
			for i, other := range others {
				outcomes[i] = make(chan error)
				go func() { outcomes[i] <- callLine(t, fmt.Sprintf(other, v.ID)) }()
			}
			errs := []error{<-outcome, <-outcomes[0], <-outcomes[1], <-outcomes[2]}
			for _, err := range errs {
				wantClear(t, err, first == deleteD)
			}
			if first == deleteD && errs[0] == nil {
				v = host.Home.Trashed()[0].VM
			}
			rig.Must(t, v.Reload())
			rig.Equal(t, "it was renamed", v.Name == "d2", errs[1] == nil)
			rig.Equal(t, "it was cloned", host.Home.CheckFree("copy") != nil, errs[2] == nil)
			rig.Equal(t, "it has the snapshot", v.Snapshots().CheckFree("during") != nil, errs[3] == nil)
		})
	}
}

// wantClear allows a call to find its VM gone, or to be cut short by its deletion.
func wantClear(t *testing.T, err error, deleting bool) {
	t.Helper()
	renamedFirst := errdefs.Is(err, api.CodeNotFound) && strings.Contains(err.Error(), `no VM "d"`)
	gone := errdefs.Is(err, api.CodeNotFound) || err != nil && strings.Contains(err.Error(), "vm_delete")
	if err != nil && !renamedFirst && (!deleting || !gone) {
		t.Errorf("a call failed with %q", err)
	}
}

func TestEveryChangeOfAVMWaitsForItsTurn(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "d")
	rig.Must(t, callLine(t, `vm_snapshot {"name": "d"}`))
	end, err := v.TakeTurn(t.Context(), "the other operation", store.InOrder)
	rig.Must(t, err)
	defer end()

	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	defer local.Close()
	for name, args := range map[string]string{
		"vm_configure": `{"name": "d", "new_name": "d2"}`,
		"vm_clone":     `{"source": "d", "name": "copy"}`,
		"vm_forward":   `{"name": "d", "guest_port": 80}`,
		"vm_snapshot":  `{"name": "d"}`,
		"vm_revert":    `{"name": "d"}`,
		"vm_suspend":   `{"name": "d"}`,
		"vm_restart":   `{"name": "d"}`,
		"vm_stop":      `{"name": "d"}`,
	} {
		brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := local.Call(brief, op.Request{Op: name, Args: json.RawMessage(args)})
		cancel()
		rig.Equal(t, fmt.Sprintf("%s is ended while it waits (%v)", name, err), errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeCancelled), true)
	}
	rig.Must(t, callLine(t, `vm_revert {"name": "d", "dry_run": true}`))
	rig.Equal(t, "a command", machinetest.Sh(t, host, v, "hostname"), "d")

	rig.Must(t, callLine(t, `vm_stop {"name": "d", "force": true}`))
	rig.Must(t, v.Reload())
	rig.Equal(t, "state", v.Status.State, api.StateStopped)
	rig.Equal(t, "the other operation is told", errors.Is(v.CheckTurn(), store.ErrOvertaken), true)
}
