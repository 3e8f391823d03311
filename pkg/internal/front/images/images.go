// Package images keeps the local images: it finds, pulls, imports and removes them, and
// makes the default image and the kernels on first use.
package images

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service keeps the images of one home.
type Service struct {
	Home       store.Home
	Spawner    *spawn.Service
	Registries oci.Client
	// Archive is where the packages of the default image and the kernels come from.
	Archive debian.Archive
	// DefaultSize is the size of the default image's VMs.
	DefaultSize config.Size
	// AfterRemove is called when an image may have gone, so that whatever was kept ready
	// for runs of it can go too.
	AfterRemove func()
}

// Name returns the name by which users know an image.
func Name(image store.Frozen) string {
	if IsPulled(image) && image.Err == nil {
		return image.Origin
	}
	if withoutArch(image.Name) == Default {
		return Default
	}
	return image.Name
}

// withoutArch turns a stored name such as default@arm64 into the one that users write.
func withoutArch(stored string) string {
	name, _, _ := strings.Cut(stored, "@")
	return name
}

// Find returns the local image with a name or a reference, whether or not it
// can be read. An empty arch prefers the host's.
func (s *Service) Find(name string, arch api.Arch) (store.Frozen, error) {
	spellings := []string{name}
	var pulledNames []string
	if ref, err := oci.ParseReference(name); err == nil {
		spellings = append(spellings, ref.String())
		pulledNames = []string{pulledName(ref, api.AMD64), pulledName(ref, api.ARM64)}
	}
	candidates := s.readCandidates(name, pulledNames)
	for _, spelling := range spellings {
		if image, found := choose(candidates, spelling, arch); found {
			return image, nil
		}
	}
	return store.Frozen{}, errdefs.New(api.CodeNotFound, "there is no local image %.200q", name).
		WithHint("%sSee them with `mirage image ls` (image_list).", suggest.Name(name, s.names()))
}

// readCandidates reads only the images that a name could mean, so that a command with many
// names does not read every image for each.
func (s *Service) readCandidates(name string, pulledNames []string) []store.Frozen {
	local := s.Home.Images()
	// The common case needs no listing of the folder.
	if name != Default && local.Has(name) {
		present := slices.DeleteFunc(pulledNames, func(stored string) bool { return !local.Has(stored) })
		return local.Read(append(present, name)...)
	}
	var matching []string
	for _, stored := range local.Names() {
		if stored == name || strings.EqualFold(withoutArch(stored), name) || slices.Contains(pulledNames, stored) {
			matching = append(matching, stored)
		}
	}
	return local.Read(matching...)
}

// choose returns the candidate with that name which fits arch best.
func choose(candidates []store.Frozen, name string, arch api.Arch) (chosen store.Frozen, found bool) {
	for _, image := range candidates {
		if !isCalled(image, name) {
			continue
		}
		isBestSoFar := !found || image.Config.Arch == vm.HostArch
		if image.Config.Arch == arch || arch == "" && isBestSoFar {
			chosen = image
			found = true
		}
	}
	return chosen, found
}

// isCalled ignores case in a user's name for an image, but not in a reference.
func isCalled(image store.Frozen, name string) bool {
	if IsPulled(image) {
		return Name(image) == name
	}
	return strings.EqualFold(Name(image), name)
}

// names lists the images as users know them. Only a pulled one has to be read for that.
func (s *Service) names() []string {
	var names []string
	for _, stored := range s.Home.Images().Names() {
		image := store.Frozen{Name: stored}
		if IsPulled(image) {
			image = s.Home.Images().Read(stored)[0]
		}
		names = append(names, Name(image))
	}
	return slices.Compact(names)
}
