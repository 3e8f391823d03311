package ops

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// acceptingHost is a host of a fleet that answers every call with an empty result.
type acceptingHost struct{ op.Remote }

func (acceptingHost) Call(context.Context, op.Request) (op.Result, error) {
	return op.Result{Value: json.RawMessage("{}")}, nil
}

// A host takes 2.0 for 2. If the front passed such a run on as it is, the copies would use
// the host's files.
func TestTheCopiesOfARunStayOnTheFrontHoweverANumberIsWritten(t *testing.T) {
	for _, args := range []string{
		`{"cpus": 2, "copy_in": ["/a:/b"]}`,
		`{"cpus": 2.0, "copy_in": ["/a:/b"]}`,
		`{"memory_mb": 1e3, "copy_out": ["/b:/a"]}`,
	} {
		reachedFrontGate := false
		_, err := registered[api.VMRun.Name()].Relay(t.Context(), Relay{
			Request: op.Request{Args: json.RawMessage(args)},
			Host:    acceptingHost{},
			RunHere: func(context.Context, Operation) (op.Result, error) {
				reachedFrontGate = true
				return op.Result{}, nil
			},
		})
		rig.Must(t, err)
		rig.Equal(t, args+" reached the front's gate", reachedFrontGate, true)
	}
}

func TestAFleetReadsNumbersAsItsHostsDo(t *testing.T) {
	clone := registered[api.VMClone.Name()]
	view, err := clone.FleetView(json.RawMessage(`{"source": "dev", "name": "try", "count": 2.0}`))
	rig.Must(t, err)
	rig.Equal(t, "the names to claim", strings.Join(view.NewNames, " "), "try-1 try-2")

	_, err = clone.FleetView(json.RawMessage(`{"source": "dev", "name": "try", "count": 2.5}`))
	rig.Equal(t, "a fraction is refused", errdefs.Is(err, api.CodeInvalidArgument), true)
}

// The host would take the caller's folder for one of its own.
func TestAFleetRefusesWorkspaces(t *testing.T) {
	for operation, args := range map[api.Named]string{
		api.VMCreate: `{"name": "task", "workspace": "."}`,
		api.VMRun:    `{"workspace": "."}`,
		api.VMApply:  `{"name": "task"}`,
		api.VMSync:   `{"name": "task"}`,
	} {
		relay := Relay{Request: op.Request{Args: json.RawMessage(args)}, Host: acceptingHost{}}
		_, err := registered[operation.Name()].Relay(t.Context(), relay)
		rig.Equal(t, operation.Name()+" is refused", errdefs.Is(err, api.CodeUnsupported), true)
	}
}
