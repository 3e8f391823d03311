package agent

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/gitfolder"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) gitRoutes() []route {
	return []route{
		replyRoute(wire.CallGitState, s.gitState),
		uploadRoute(wire.CallGitInstall, s.installGit),
		downloadRoute(wire.CallGitObjects, s.gitObjects),
	}
}

func (s *Server) gitState(_ context.Context, query wire.GitQuery) (wire.GitState, error) {
	return gitfolder.State(query), nil
}

func (s *Server) installGit(request wire.GitInstall, r io.Reader) (wire.GitInstalled, error) {
	return gitfolder.Install(s.files(), request, r)
}

func (s *Server) gitObjects(_ context.Context, request wire.GitObjects, w io.Writer) (wire.None, error) {
	return wire.None{}, gitfolder.SendObjects(request, w)
}
