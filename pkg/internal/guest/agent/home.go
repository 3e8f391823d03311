package agent

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) home(_ context.Context, request wire.AskHome) (wire.Home, error) {
	account, err := s.account(request.User)
	if err != nil {
		return wire.Home{}, err
	}
	info, err := os.Stat(account.Home)
	missing := err != nil || !info.IsDir()
	shell, _ := s.resolve(wire.Exec{User: request.User, Dir: "/"}) // A guest need not have one.
	return wire.Home{Dir: account.Home, Missing: missing, User: account.Name, Shell: shell.path}, nil
}
