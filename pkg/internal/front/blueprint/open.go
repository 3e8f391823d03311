package blueprint

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Open gets a source ready to be copied: it freezes a VM, or fetches an image that is not
// here yet. The caller closes the result.
func (s *Service) Open(ctx context.Context, source Source) (machine.Base, error) {
	if source.VM != nil && source.Frozen == nil {
		return s.VMs.OpenCopy(ctx, source.VM)
	}
	base, err := s.OpenDisks(ctx, source)
	if err != nil {
		return machine.Base{}, err
	}
	if base.Bundle.Config.Boot == vm.BootKernel && base.Bundle.Files.Kernel == "" {
		bootFiles, err := s.Images.Kernel(ctx, base.Bundle.Config.Arch)
		if err != nil {
			return machine.Base{}, err
		}
		base.Kernel = &bootFiles
	}
	return base, nil
}

// OpenDisks is Open for a caller that boots nothing. It fetches no kernel, and leaves out the
// volumes of a VM.
func (s *Service) OpenDisks(ctx context.Context, source Source) (machine.Base, error) {
	if source.VM != nil && source.Frozen == nil {
		copied, err := s.VMs.CopyRoot(ctx, source.VM)
		if err != nil {
			return machine.Base{}, err
		}
		return copied.Base(source.VM), nil
	}
	if source.Frozen == nil {
		image, err := s.fetch(ctx, source)
		if err != nil {
			return machine.Base{}, err
		}
		source.Frozen = &image
	}
	base := machine.BaseOf(*source.Frozen)
	if source.VM == nil {
		base.Image = source.Frozen
	}
	return base, nil
}

// fetch makes or downloads an image that is not here yet.
func (s *Service) fetch(ctx context.Context, source Source) (store.Frozen, error) {
	if source.Pull == nil {
		return s.Images.MakeDefault(ctx, source.Arch)
	}
	image, err := s.Images.PullToRun(ctx, *source.Pull, source.Arch)
	if err != nil && source.notLocal != nil {
		return image, source.notFoundAnywhereError(err)
	}
	return image, err
}

// notFoundAnywhereError tells of both searches for a name: here, and in its registry.
func (source Source) notFoundAnywhereError(pullErr error) error {
	notLocal := source.notLocal
	cause := errdefs.From(pullErr)
	// Docker Hub says "unauthorized" of what does not exist.
	isMissingOnHub := errdefs.Is(pullErr, api.CodeDenied) && !strings.Contains(source.Name, "/")
	if errdefs.Is(pullErr, api.CodeNotFound) || isMissingOnHub {
		return errdefs.New(api.CodeNotFound, "%w, and %w", notLocal, cause).WithHint("%s", notLocal.Hint)
	}
	return errdefs.New(cause.Code, "%w, and %w", notLocal, cause).WithHint("%s%s", source.suggestion, cause.Hint)
}
