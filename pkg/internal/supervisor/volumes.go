package supervisor

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// mountVolume has the guest mount a volume, unless it is mounted already.
func (s *Supervisor) mountVolume(_ context.Context, _ *agentclient.Client, volume vm.Volume) error {
	return errdefs.New(api.CodeUnsupported, "this guest cannot mount the volume %s", volume.Name)
}
