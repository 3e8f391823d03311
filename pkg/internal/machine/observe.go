package machine

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/control"
	"github.com/mirage/mirage/pkg/internal/guest/client"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/store"
)

// Observe asks a running guest about itself. That does not count as use, so a VM
// that is only watched still reaches its idle limit.
func Observe(ctx context.Context, v *store.VM) (wire.Info, error) {
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return wire.Info{}, err
	}
	defer supervisor.Close()
	return client.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, _, err := supervisor.Open(ctx, control.Observer)
		return conn, err
	}).Info(ctx)
}
