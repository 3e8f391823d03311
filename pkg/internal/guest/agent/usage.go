package agent

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// meter is a Machine that counts what it uses.
type meter interface {
	Usage() (wire.Usage, error)
}

func (s *Server) usage(context.Context, wire.None) (wire.Usage, error) {
	machine, ok := s.machine.(meter)
	if !ok {
		return wire.Usage{}, errdefs.New(api.CodeUnsupported, "this guest does not count what it uses")
	}
	return machine.Usage()
}
