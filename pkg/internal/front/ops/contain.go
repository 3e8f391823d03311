package ops

import (
	"context"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// contained is a caller that outlives a panic in a call, and logs Mirage's own faults.
type contained struct{ next op.Caller }

func (c contained) Call(ctx context.Context, req op.Request) (result op.Result, err error) {
	defer panics.Recover(&err)
	result, err = c.next.Call(ctx, req)
	if errdefs.Is(err, api.CodeInternal) {
		zap.L().Error("internal error", zap.String("op", req.Op), zap.String("caller", req.Client.Name), zap.Error(err))
	}
	return result, err
}
