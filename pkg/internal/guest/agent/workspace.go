package agent

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) workspaceRoutes() []route {
	return []route{
		uploadRoute(wire.CallFillWorkspace, s.fillWorkspace),
		downloadRoute(wire.CallScanWorkspace, s.scanWorkspace),
		downloadRoute(wire.CallReadWorkspace, s.readWorkspace),
		uploadRoute(wire.CallEditWorkspace, s.editWorkspace),
	}
}

func (s *Server) fillWorkspace(request wire.FillWorkspace, r io.Reader) (wire.WorkspaceFilled, error) {
	return s.files().FillWorkspace(request, r)
}

func (s *Server) scanWorkspace(ctx context.Context, request wire.ScanWorkspace, w io.Writer) (wire.None, error) {
	return wire.None{}, s.files().ScanWorkspace(ctx, request, w)
}

func (s *Server) readWorkspace(_ context.Context, request wire.ReadWorkspace, w io.Writer) (wire.None, error) {
	return wire.None{}, s.files().ReadWorkspace(request, w)
}

func (s *Server) editWorkspace(request wire.EditWorkspace, r io.Reader) (wire.None, error) {
	return wire.None{}, s.files().EditWorkspace(request, r)
}
