package ops

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// buildSources are the images, VMs and snapshots that a Dockerfile names.
type buildSources struct {
	named map[dockerfile.Image]sourceRef
	// confinement is the network to which a person has limited their files, if any.
	confinement vm.Network
}

func resolveBuildSources(
	c *Call, needs *op.Needs, file *dockerfile.File, options dockerfile.Options,
) (buildSources, error) {
	sources := buildSources{named: map[dockerfile.Image]sourceRef{}}
	err := file.EachImage(options, func(image dockerfile.Image) error {
		source, err := c.Blueprints.FindSource(image.Name, image.Arch, c.findVM)
		if err != nil {
			return err
		}
		sources.named[image] = needSource(needs, source)
		switch {
		case source.Pull != nil:
			needs.Imply(api.ImagePull)
		case source.VM != nil:
			needs.AddVM(source.VM)
			needs.Imply(api.VMClone)
			sources.confine(givenConfig(source.VM.Record).Network)
		case source.Frozen != nil:
			sources.confine(source.Frozen.Config.Network)
		}
		return nil
	})
	return sources, err
}

// confine narrows the confinement to what the network of one more source allows too.
func (s *buildSources) confine(network vm.Network) {
	if !network.Confined() {
		return
	}
	if !s.confinement.Confined() {
		s.confinement = vm.Network{Mode: network.Mode, Allow: slices.Clone(network.Allow), Author: vm.ByPerson}
		return
	}
	if network.Mode == api.NetNone {
		s.confinement.Mode = api.NetNone
	}
	s.confinement.Allow = without(s.confinement.Allow, without(s.confinement.Allow, network.Allow))
}

// load returns a source as it is now. A build can read none that the gate has not judged.
func (s buildSources) load(c *Call, image dockerfile.Image) (blueprint.Source, error) {
	source, isJudged := s.named[image]
	if !isJudged {
		return blueprint.Source{}, errdefs.New(api.CodeInternal, "the Dockerfile does not name %.200q", image.Name)
	}
	return source.load(c)
}
