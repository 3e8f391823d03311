package ops_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestPauseNeedsARunningVM(t *testing.T) {
	machinetest.Running(t, machinetest.New(t), "dev")
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	defer local.Close()
	// A request without a profile is a person's.
	person := op.Request{}

	paused, err := op.Invoke(t.Context(), local, person, api.VMPause, api.PauseArgs{Name: "dev"})
	rig.Must(t, err)
	rig.Equal(t, "the state", paused.State, api.StatePaused)

	_, err = op.Invoke(t.Context(), local, person, api.VMStop, api.StopArgs{Name: "dev", Force: true})
	rig.Must(t, err)
	_, err = op.Invoke(t.Context(), local, person, api.VMPause, api.PauseArgs{Name: "dev"})
	rig.Equal(t, "a stopped VM is refused", errdefs.Is(err, api.CodeWrongState), true)
}
