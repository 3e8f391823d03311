package images

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// GetLocal returns the image that a user gave a name. If that cannot be read, the error comes
// with an image that has its Name and Dir.
func (s *Service) GetLocal(name string) (store.Frozen, error) {
	stored, err := storedName(name)
	if err != nil || IsDefault(stored) {
		return store.Frozen{}, notFoundError(name, "")
	}
	image, err := s.Home.Images().Get(stored)
	if image.Name == "" {
		return store.Frozen{}, notFoundError(name, "")
	}
	return image, err
}

func notFoundError(name, suggestion string) error {
	return errdefs.New(api.CodeNotFound, "there is no local image %.200q", name).
		WithHint("%sSee them with `mirage image ls` (image_list).", suggestion)
}

// Find returns the image with a name or a reference, whether or not it can be read. A user's
// name wins over a registry's. An empty arch prefers the host's.
func (s *Service) Find(name string, arch api.Arch) (store.Frozen, error) {
	if local, _ := s.GetLocal(name); local.Name != "" {
		if local.Err == nil && arch != "" && local.Config.Arch != arch {
			return store.Frozen{}, errdefs.New(api.CodeNotFound,
				"the image %s is for %s, not for %s", Name(local), local.Config.Arch, arch).
				WithHint("Leave out --arch (arch).")
		}
		return local, nil
	}
	if image, found := chooseArch(s.readCandidates(name), arch); found {
		return image, nil
	}
	return store.Frozen{}, notFoundError(name, suggestAmong(name, s.names()))
}

// readCandidates returns the built-in or pulled images with a name, one for each architecture.
// It reads no others, so that a command with many names does not read every image for each.
func (s *Service) readCandidates(name string) []store.Frozen {
	all := s.Home.Images()
	stored := []string{name} // a pulled image that is damaged goes by the name of its folder
	ref, err := oci.ParseReference(name)
	switch {
	case IsDefault(name):
		stored = []string{storedDefaultName(api.AMD64), storedDefaultName(api.ARM64)}
	case err == nil:
		stored = []string{pulledName(ref, api.AMD64), pulledName(ref, api.ARM64)}
	case !strings.HasPrefix(name, pulledPrefix):
		return nil
	}
	candidates := all.Read(slices.DeleteFunc(all.Names(), func(folder string) bool {
		return !slices.Contains(stored, folder)
	})...)
	if len(candidates) > 0 || err != nil || !ref.Pinned() {
		return candidates
	}
	return slices.DeleteFunc(all.List(), func(image store.Frozen) bool {
		return !IsPulled(image) || pinnedName(image) != ref.String()
	})
}

// chooseArch returns the candidate that fits arch best.
func chooseArch(candidates []store.Frozen, arch api.Arch) (chosen store.Frozen, found bool) {
	for _, image := range candidates {
		isBestSoFar := !found || image.Config.Arch == vm.HostArch
		if image.Config.Arch == arch || arch == "" && isBestSoFar {
			chosen = image
			found = true
		}
	}
	return chosen, found
}

// ListedName is Name, but for a pulled image whose tag a local image has taken. Only its
// digest still names that one.
func (s *Service) ListedName(image store.Frozen) string {
	name := Name(image)
	if !IsPulled(image) || image.Err != nil {
		return name
	}
	if local, _ := s.GetLocal(name); local.Name != "" || IsDefault(name) {
		return pinnedName(image)
	}
	return name
}

// pinnedName returns the reference by digest of a pulled image.
func pinnedName(image store.Frozen) string {
	if strings.Contains(image.Origin, "@") {
		return image.Origin
	}
	repository, _ := splitTag(image.Origin)
	return repository + "@" + image.Digest
}

// LocalNames lists the names that users gave, without reading an image.
func (s *Service) LocalNames() []string {
	var names []string
	for _, stored := range s.Home.Images().Names() {
		if image := (store.Frozen{Name: stored}); IsLocal(image) {
			names = append(names, Name(image))
		}
	}
	return names
}

// names lists all images as users know them. Only a pulled one has to be read for that.
func (s *Service) names() []string {
	var names []string
	for _, stored := range s.Home.Images().Names() {
		image := store.Frozen{Name: stored}
		if IsPulled(image) {
			image = s.Home.Images().Read(stored)[0]
		}
		names = append(names, Name(image))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SuggestLocal returns a sentence, followed by a space, about the local images that a name
// which none has may have meant. It is empty if there are none.
func (s *Service) SuggestLocal(name string) string { return suggestAmong(name, s.LocalNames()) }

// suggestAmong offers the other tags of a name, or else what it could be a typo of.
func suggestAmong(name string, names []string) string {
	const maxTags = 5
	canonical, err := CanonicalName(name)
	if err != nil {
		return suggest.Name(name, names)
	}
	repository, _ := splitTag(canonical)
	var tagged []string
	for _, other := range names {
		if otherRepository, _ := splitTag(other); strings.EqualFold(otherRepository, repository) {
			tagged = append(tagged, other)
		}
	}
	if len(tagged) == 0 {
		return suggest.Name(canonical, names)
	}
	return "This host has " + strings.Join(tagged[:min(len(tagged), maxTags)], ", ") + ". "
}
