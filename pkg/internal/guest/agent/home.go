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
	shell, _ := s.resolve(wire.Exec{User: request.User, Dir: "/"}) // A guest need not have one.
	return wire.Home{Dir: account.Home, Missing: !isFolder(account.Home), User: account.Name, Shell: shell.path}, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
