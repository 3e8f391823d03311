package images

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Users returns the VMs that were made from an image, directly or as clones.
func (s *Service) Users(image store.Frozen) []*store.VM {
	if image.Files.Disk == "" {
		return nil
	}
	sharing := s.Home.VMsWithFile(filepath.Join(image.Dir, image.Files.Disk))
	users := slices.DeleteFunc(sharing, func(v *store.VM) bool {
		// The VM that an image was committed from has its layers too, but is older.
		return !v.Listed() || v.Created.Before(image.Created)
	})
	twins := map[string]bool{} // many VMs have one source
	users = slices.DeleteFunc(users, func(v *store.VM) bool {
		if _, isKnown := twins[v.Source]; !isKnown {
			twins[v.Source] = s.isTwin(v.Source, image)
		}
		return twins[v.Source]
	})
	slices.SortFunc(users, func(a, b *store.VM) int { return strings.Compare(a.Name, b.Name) })
	return users
}

// isTwin reports whether a name is that of another image with the same disk, as one has that
// differs only in its settings.
func (s *Service) isTwin(name string, image store.Frozen) bool {
	if SameName(name, Name(image)) {
		return false
	}
	other, err := s.Find(name, image.Config.Arch)
	return err == nil && other.Files.Disk == image.Files.Disk && !AreSame(other, image)
}

// FreedBy returns about how many bytes deleting an image would free.
func (s *Service) FreedBy(image store.Frozen) int64 {
	// Its templates and spares go with it, so their links to its files do not keep those.
	deleted := []string{image.Dir}
	for _, template := range s.templatesOf(image) {
		deleted = append(deleted, template.Dir)
	}
	for _, v := range s.Home.Scratch() {
		if !v.Listed() && hasDiskOf(v, image) {
			deleted = append(deleted, v.Dir)
		}
	}
	return hostfs.Exclusive(deleted...)
}

func hasDiskOf(v *store.VM, image store.Frozen) bool {
	if image.Files.Disk == "" {
		return false
	}
	_, err := os.Stat(v.Path(image.Files.Disk))
	return err == nil
}

func (s *Service) templatesOf(image store.Frozen) []store.Frozen {
	return slices.DeleteFunc(s.Home.Templates().List(), func(template store.Frozen) bool {
		return template.Origin != image.ID
	})
}

// Remove deletes an image. VMs that were made from it are unharmed.
func (s *Service) Remove(ctx context.Context, image store.Frozen) error {
	defer s.AfterRemove()
	return s.Home.Images().RemoveEntry(ctx, image)
}

// forgetReplaced frees the templates and spares of an image that was replaced, if one was.
func (s *Service) forgetReplaced(ctx context.Context, old store.Frozen) {
	if old.ID == "" {
		return
	}
	for _, template := range s.templatesOf(old) {
		_ = s.Home.Templates().Remove(ctx, template.Name) // one that stays is evicted later
	}
	s.AfterRemove()
}
