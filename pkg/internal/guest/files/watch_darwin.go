package files

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Watch refuses. kqueue would need a descriptor for each file, and FSEvents keeps no order.
func (User) Watch(context.Context, wire.Watch, <-chan struct{}, func(wire.Changes) error) error {
	return errdefs.New(api.CodeUnsupported, "a macOS guest cannot watch a folder, since it has no inotify").
		WithHint("List the folder from time to time, and compare.")
}
