package blueprint

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// BuildStepPrefix begins the name of the state that a build has kept from before a failed step.
const BuildStepPrefix = "build-step:"

func (s *Service) findBuildStep(source Source) (Source, error) {
	step, found := s.Home.BuildCache().UseStep(strings.TrimPrefix(source.Name, BuildStepPrefix))
	// The other entries of the cache are only disks.
	if !found || step.Config.OS == "" {
		return source, errdefs.New(api.CodeNotFound, "the build cache has no %.80q", source.Name).
			WithHint("Build again with `mirage build` (image_build), which names the state before a step that fails.")
	}
	source.Frozen = &step
	return source, nil
}
