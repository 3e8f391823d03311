package agent

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) home(_ context.Context, request wire.AskHome) (wire.Home, error) {
	account, err := s.account(request.User)
	return wire.Home{Dir: account.Home}, err
}
