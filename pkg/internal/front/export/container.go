package export

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// pushFiles sends the files on an image's disk as a container image.
func (s *Service) pushFiles(ctx context.Context, packer *oci.Packer, out *outgoing, image store.Frozen) (Sent, error) {
	out.asFiles = true
	base, err := s.pushBase(ctx, packer, out, image)
	if err != nil {
		return Sent{}, err
	}
	helper, err := s.cleanInHelper(ctx, out)
	if err != nil {
		return Sent{}, err
	}
	defer helper.Destroy() //nolint:errcheck // the next sweep finds what is left

	pack := helper.PackDisk
	if out.baseDisk != "" {
		pack = helper.PackChanges
	}
	withTar := func(read func(io.Reader) error) error { return helper.Explain(pack(ctx, read)) }
	var instructions []string
	if image.Build != nil {
		instructions = image.Build.History
	}
	// The files may be as large as the disk that the image's VMs get.
	config := out.bundle.Config
	config.DiskMB = max(config.DiskMB, s.ContainerDiskMB)
	if len(config.Services) > 0 {
		out.notices = append(out.notices,
			"A container image has no place for services, so they were left out. --disk (disk) keeps them.")
	}
	packed, err := packer.ContainerOn(ctx, base, instructions, config, image.Created, withTar)
	return out.report(packed), err
}

// pushBase sends the layers of the image that this one was built on, and sets out.baseDisk. It
// returns the zero value if there is no such image, or if its layers can no longer be had.
func (s *Service) pushBase(
	ctx context.Context, packer *oci.Packer, out *outgoing, image store.Frozen,
) (oci.StoredBase, error) {
	if image.Build == nil || image.Build.Base == nil {
		return oci.StoredBase{}, nil
	}
	base := *image.Build.Base
	if err := store.LinkDisk(image.Dir, out.stage.Dir, base.Disk); err != nil {
		return oci.StoredBase{}, err
	}
	stored, err := packer.Base(ctx, s.Registries, base, image.Config.Arch)
	if gone, ok := errors.AsType[oci.BaseGoneError](err); ok {
		const format = "The whole file system was sent, and shares no layer with its base %s, which cannot be had: %v."
		out.notices = append(out.notices, fmt.Sprintf(format, base.Origin, gone))
		return oci.StoredBase{}, nil
	}
	if err != nil {
		return oci.StoredBase{}, err
	}
	out.baseDisk = base.Disk
	return stored, nil
}
