package agent

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/rootfs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

func packRoot(_ context.Context, _ wire.None, w io.Writer) (wire.None, error) {
	return wire.None{}, rootfs.Pack(w)
}
