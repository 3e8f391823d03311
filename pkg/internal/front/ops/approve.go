package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Approve is `mirage approve ID`. It is an operation so that the audit trail says
// who answered, and has no toolset so that no agent can.
var Approve = &def[ApproveArgs, approval.Request]{
	Info: op.Info{Name: "approval_answer", Effect: op.Change},
	Run: func(ctx context.Context, c *call, in ApproveArgs) (approval.Request, error) {
		return approval.In(c.Host.Home).Answer(ctx, in.ID, in.Granted)
	},
}

// ApproveArgs are a person's answer to one request.
type ApproveArgs struct {
	ID      string `json:"id"`
	Granted bool   `json:"granted"`
}
