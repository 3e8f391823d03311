package agentclient

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// CopiesPlainly reports whether the agent is an older one, which lacks what
// wire.CallCheckCopies stands for.
func (c *Client) CopiesPlainly(ctx context.Context) (bool, error) {
	_, err := ask(ctx, c, wire.CallCheckCopies, wire.None{})
	if errdefs.Is(err, api.CodeUnsupported) {
		return true, nil
	}
	return false, err
}
