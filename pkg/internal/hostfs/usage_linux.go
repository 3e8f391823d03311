package hostfs

import (
	"errors"
	"os"
)

// hostClones reports no clones. On Linux, VMs share their disks by hard links and overlays.
type hostClones struct{}

func (hostClones) privateSize(string) (int64, error) { return 0, errors.ErrUnsupported }

func (hostClones) locate(*os.File, Extent) (Extent, error) {
	return Extent{}, errors.ErrUnsupported
}
