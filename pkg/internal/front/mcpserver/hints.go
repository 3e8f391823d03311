package mcpserver

import (
	"context"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// hintsFor renders hints with the tools that tools/list gives a client.
func (s *Server) hintsFor(client op.Client) hint.Reader {
	// Most results have no hint, and need no profile.
	loadProfile := sync.OnceValues(func() (policy.Profile, error) {
		return policy.Load(s.Home, s.Operations, client)
	})
	return hint.Agent(s.Operations, func(operation op.Description) bool {
		profile, err := loadProfile()
		isServed := slices.Contains(s.Toolsets, operation.Facts().Toolset)
		return err == nil && isServed && profile.Offers(operation)
	})
}

// withHints renders the hints in whatever next answers, for tools and resources alike.
func (s *Server) withHints(next op.Caller) op.Caller {
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		result, err := next.Call(ctx, req)
		render := s.hintsFor(req.Client)
		if err != nil {
			return result, render.Error(err)
		}
		result.Value = render.Result(result.Value)
		return result, nil
	})
}
