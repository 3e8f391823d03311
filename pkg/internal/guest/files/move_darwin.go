package files

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// moveAcross refuses, since CopyTree is only for Linux.
func moveAcross(_ context.Context, from, to string) error {
	return errdefs.New(api.CodeUnsupported, "%s and %s are on different file systems of a macOS guest", from, to).
		WithHint("Run mv with `mirage exec` (vm_exec).")
}
