package images

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Tag gives an image a further name. Both names share its files.
func (s *Service) Tag(ctx context.Context, image store.Frozen, target Target) (store.Frozen, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	if err := store.Link(image.Dir, stage.Dir, image.Bundle); err != nil {
		return store.Frozen{}, err
	}
	if image.Build != nil && image.Build.Base != nil {
		if err := store.LinkDisk(image.Dir, stage.Dir, image.Build.Base.Disk); err != nil {
			return store.Frozen{}, err
		}
	}
	image.TagOf = firstID(image)
	image.ID = ""
	target.Network = image.Config.Network // a new name must not free its VMs of that
	return s.Add(ctx, stage, image, target)
}

// firstID is the same under all the names of an image.
func firstID(image store.Frozen) string { return cmp.Or(image.TagOf, image.ID) }

// AreSame reports whether a and b are names of one image.
func AreSame(a, b store.Frozen) bool { return a.ID != "" && firstID(a) == firstID(b) }

// OtherNames returns the same image under each of its other names.
func (s *Service) OtherNames(image store.Frozen) []store.Frozen {
	return slices.DeleteFunc(s.Home.Images().List(), func(other store.Frozen) bool {
		return other.Name == image.Name || !AreSame(image, other)
	})
}

// GiveUpName frees the name of a local image without losing the image, and returns the name
// that it goes by afterwards. If it has no other, it gets one.
func (s *Service) GiveUpName(ctx context.Context, image store.Frozen) (keptAs string, err error) {
	for _, other := range s.OtherNames(image) {
		// A name that an agent gave would not do for a person's image, since the agent may delete it.
		if other.Owner == image.Owner {
			return s.ListedName(other), s.Remove(ctx, image)
		}
	}
	repository, _ := splitTag(Name(image))
	keptAs = fmt.Sprintf("%s:replaced-%.8s", repository, cmp.Or(image.ID, "damaged"))
	stored, err := storedName(keptAs)
	if err != nil {
		return "", err
	}
	return keptAs, s.Home.Images().Rename(ctx, image, stored)
}
