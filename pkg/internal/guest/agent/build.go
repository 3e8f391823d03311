package agent

import (
	"context"
	"os"
	"runtime"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) build(context.Context, wire.None) (wire.Build, error) {
	// This is the running program even when its file has been replaced, or was in the initramfs.
	if runtime.GOOS == "linux" {
		return wire.BuildOf("/proc/self/exe")
	}
	self, err := os.Executable()
	if err != nil {
		return wire.Build{}, err
	}
	return wire.BuildOf(self)
}
