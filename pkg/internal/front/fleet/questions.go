package fleet

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/relay"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// answerOp is the call, on the same connection, with which a front answers a question.
const answerOp = "fleet_answer"

// question is what a host needs of its front in the middle of a call: the copy of an
// index or, without one, room for the ticket.
type question struct {
	Ticket
	Copy *int `json:"copy,omitempty"`
}

type answer struct {
	ID    string         `json:"id"`
	Copy  ops.CopyAnswer `json:"copy"`
	Error *api.Error     `json:"error,omitempty"`
}

// questions are those that wait for an answer on one connection.
type questions struct {
	waiting sync.Map // from the id to a chan answer
}

// send returns where the answer will arrive.
func (q *questions) send(ctx context.Context, asked question) (<-chan answer, error) {
	reply := make(chan answer, 1)
	q.waiting.Store(asked.ID, reply)
	return reply, relay.Tell(ctx, asked)
}

// take handles a call of answerOp.
func (q *questions) take(args json.RawMessage) (op.Result, error) {
	var given answer
	if err := json.Unmarshal(args, &given); err != nil {
		return op.Result{}, err
	}
	if reply, ok := q.waiting.LoadAndDelete(given.ID); ok {
		reply.(chan answer) <- given
	}
	return op.NewResult(struct{}{})
}

// copy is a catalog.AskForCopy. A copy may take any time, and ends with the connection.
func (q *questions) copy(ctx context.Context, index int) (ops.CopyAnswer, error) {
	reply, err := q.send(ctx, question{Ticket: Ticket{ID: vm.NewID()}, Copy: &index})
	if err != nil {
		return ops.CopyAnswer{}, err
	}
	select {
	case <-ctx.Done():
		return ops.CopyAnswer{}, ctx.Err()
	case given := <-reply:
		if given.Error != nil {
			return given.Copy, given.Error
		}
		return given.Copy, nil
	}
}
