package fleet

import (
	"context"
	"encoding/json"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// lentAgentCall is the call, on the connection of a run, with which the front reaches that
// run's agent while the host waits for a copy. It is no operation: the gate has allowed
// the run with its copies, and the VM is the run's own.
const lentAgentCall = "fleet_lent_agent"

// question is what a host needs of its front in the middle of a call. One field is set.
type question struct {
	// Room is to be booked on that host. The answer is empty.
	Room *Ticket `json:"room,omitempty"`
	// Copy is the index of a run's copy. The answer is an op.CopyOutcome.
	Copy *int `json:"copy,omitempty"`
}

// answer is the front's side. connection is the one that the call is made on, and abort
// ends that call with an error.
func (r remote) answer(
	ctx context.Context, connection op.Caller, encoded json.RawMessage, abort func(error),
) (json.RawMessage, error) {
	var asked question
	if err := json.Unmarshal(encoded, &asked); err != nil {
		return nil, err
	}
	if asked.Room != nil {
		if _, err := r.Place(ctx, *asked.Room, Preference{Only: r.host.NodeID}); err != nil {
			// This failure is between the front and Nomad. Sent as the answer, it would come
			// back as an error of the host's.
			abort(err)
			return nil, context.Canceled
		}
		return nil, nil
	}
	if asked.Copy == nil || r.copier == nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "%s asked for a copy that is no part of the call", r.host.Name)
	}
	lentAgent := func(ctx context.Context, streams *op.Streams) error {
		_, err := connection.Call(ctx, op.Request{Op: lentAgentCall, Streams: streams})
		return err
	}
	outcome, err := r.copier(ctx, lentAgent, *asked.Copy)
	if err != nil {
		return nil, err
	}
	return json.Marshal(outcome)
}

// callingFront is the host's side: the op.Front of one call.
type callingFront struct {
	*bookings
	connection *connection
}

// Copy may take any time, and ends with the connection.
func (f callingFront) Copy(ctx context.Context, agent op.Tunnel, index int) (op.CopyOutcome, error) {
	f.connection.lentAgent.Store(&agent)
	defer f.connection.lentAgent.Store(nil)
	var outcome op.CopyOutcome
	answer, err := f.ask(ctx, op.Encode(question{Copy: &index}))
	if err != nil {
		return outcome, err
	}
	err = json.Unmarshal(answer, &outcome)
	return outcome, err
}
