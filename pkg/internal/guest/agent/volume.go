package agent

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// volumeMounter is a Machine that can mount the disks of named volumes.
type volumeMounter interface {
	// MountVolume gives a new volume to uid and gid, unless the image has a folder at its path.
	MountVolume(volume wire.MountVolume, uid, gid int) error
	SyncVolumes() error
}

var errCannotMountVolumes = errdefs.New(api.CodeUnsupported, "this guest cannot mount an ext4 disk")

func (s *Server) mountVolume(_ context.Context, volume wire.MountVolume) (wire.None, error) {
	mounter, ok := s.machine.(volumeMounter)
	if !ok {
		return wire.None{}, errCannotMountVolumes
	}
	owner, _ := s.account("") // root, if the image's user does not exist
	return wire.None{}, mounter.MountVolume(volume, int(owner.UID), int(owner.GID))
}

func (s *Server) syncVolumes(context.Context, wire.None) (wire.None, error) {
	mounter, ok := s.machine.(volumeMounter)
	if !ok {
		return wire.None{}, errCannotMountVolumes
	}
	return wire.None{}, mounter.SyncVolumes()
}
