package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Answering is an operation so that the audit trail says who did, and is no tool so that
// no agent can.
func init() {
	register(api.ApprovalAnswer, &definition[api.ApproveArgs, plainPlan[api.ApproveArgs], api.Approval]{
		facts: op.Facts{
			Toolset:   op.PeopleOnly,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToFrontThenAny,
		},
		resolve: takeArgs[api.ApproveArgs],
		run:     runApprovalAnswer,
	})
}

func runApprovalAnswer(ctx context.Context, c *Call, plan plainPlan[api.ApproveArgs]) (api.Approval, error) {
	request, err := approval.In(c.Home).Answer(ctx, plan.args.ID, plan.args.Granted)
	return api.Approval(request), err
}
