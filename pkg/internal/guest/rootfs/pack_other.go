//go:build !linux

package rootfs

import (
	"io"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Pack refuses, since container images are Linux's.
func Pack(io.Writer) error {
	return errdefs.New(errdefs.Unsupported, "only a Linux guest can become a container image")
}
