package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// BundleStore is a folder of Frozen bundles of one kind, such as the images, or one VM's
// snapshots. Each is an entry with a name, and names differ in more than case.
type BundleStore struct {
	home Home
	dir  string
	// noun is what messages call an entry.
	noun string
	// listHint tells the user how to list the entries.
	listHint string
}

// Images returns the local images.
func (h Home) Images() BundleStore {
	return BundleStore{
		home:     h,
		dir:      h.path(imagesDir),
		noun:     "image",
		listHint: "See them with `mirage image ls` (image_list).",
	}
}

// Templates returns the warm templates.
func (h Home) Templates() BundleStore {
	return BundleStore{home: h, dir: h.path(templatesDir), noun: "template"}
}

// Kernels returns, for each architecture, the boot files that new Linux VMs get. They are
// kept here so that no VM depends on the cache.
func (h Home) Kernels() BundleStore {
	return BundleStore{home: h, dir: h.path(kernelsDir), noun: "kernel"}
}

// Snapshots returns a VM's snapshots.
func (v *VM) Snapshots() BundleStore {
	return BundleStore{
		home:     v.home,
		dir:      v.Path(snapshotsDir),
		noun:     "snapshot",
		listHint: "See them with `mirage snapshots ls " + v.Name + "` (vm_info).",
	}
}

// Dir returns the folder that holds the entries.
func (s BundleStore) Dir() string { return s.dir }

func (s BundleStore) path(name string) string { return filepath.Join(s.dir, name) }

// Names lists the entries without reading them.
func (s BundleStore) Names() []string { return entries(s.dir) }

// Has reports whether an entry is sure to have exactly this name, without listing the
// folder. On a file system that ignores case it cannot be sure.
func (s BundleStore) Has(name string) bool {
	if name == "" || name[0] == '.' || strings.Contains(name, "/") {
		return false
	}
	info, err := os.Lstat(s.path(name))
	if err != nil {
		return false
	}
	for _, spelling := range []string{strings.ToUpper(name), strings.ToLower(name)} {
		other, err := os.Lstat(s.path(spelling))
		if spelling != name && err == nil && os.SameFile(info, other) {
			return false
		}
	}
	return true
}

// storedName returns the spelling that the entry called name has.
func (s BundleStore) storedName(name string) (string, error) {
	if s.Has(name) {
		return name, nil
	}
	names := s.Names()
	for _, stored := range names {
		if strings.EqualFold(stored, name) {
			return stored, nil
		}
	}
	return "", errdefs.New(api.CodeNotFound, "there is no %s %.80q", s.noun, name).
		WithHint("%s%s", suggest.Name(name, names), s.listHint)
}

// Get reads one entry.
func (s BundleStore) Get(name string) (Frozen, error) {
	stored, err := s.storedName(name)
	if err != nil {
		return Frozen{}, err
	}
	frozen := readFrozen(s.path(stored))
	return frozen, frozen.Err
}

// List reads every entry, oldest first.
func (s BundleStore) List() []Frozen { return s.Read(s.Names()...) }

// Read is List for some of the names that Names gives.
func (s BundleStore) Read(names ...string) []Frozen {
	var list []Frozen
	for _, name := range names {
		list = append(list, readFrozen(s.path(name)))
	}
	slices.SortStableFunc(list, func(a, b Frozen) int { return a.Created.Compare(b.Created) })
	return list
}

// Reread returns what is in an entry's folder by now.
func (f Frozen) Reread() Frozen { return readFrozen(f.Dir) }

// IsGone reports whether an entry's folder has been deleted or renamed since it was listed.
func (f Frozen) IsGone() bool { return !pathExists(f.Dir) }

// Put commits a stage, which holds the files of frozen, under frozen.Name.
// With replace, an entry of that name gives way.
func (s BundleStore) Put(ctx context.Context, stage *Stage, frozen Frozen, replace bool) (Frozen, error) {
	frozen, err := stage.freeze(frozen)
	if err != nil {
		return Frozen{}, err
	}
	frozen.Dir = s.path(frozen.Name)
	return frozen, s.withLock(ctx, func() error {
		old, err := s.storedName(frozen.Name)
		switch {
		case err != nil: // the name is free
			return stage.moveTo(frozen.Dir)
		case replace:
			return s.swap(stage, old, frozen.Name)
		default:
			return s.existsError(old)
		}
	})
}

// Replace is Put in the place of old, and of no other entry that has its name by now.
func (s BundleStore) Replace(ctx context.Context, stage *Stage, frozen, old Frozen) (Frozen, error) {
	frozen, err := stage.freeze(frozen)
	if err != nil {
		return Frozen{}, err
	}
	frozen.Dir = s.path(frozen.Name)
	return frozen, s.withLock(ctx, func() error {
		if err := old.CheckUnchanged(); err != nil {
			return err
		}
		return s.swap(stage, old.Name, frozen.Name)
	})
}

// swap puts a stage in the place of an entry with no moment in which there is neither. The
// two names differ at most in case. The stage is left holding the old entry, for its Discard.
func (s BundleStore) swap(stage *Stage, oldName, newName string) error {
	if oldName != newName {
		if err := os.Rename(s.path(oldName), s.path(newName)); err != nil {
			return err
		}
	}
	return hostfs.Exchange(stage.Dir, s.path(newName))
}

// CheckFree refuses a name that is taken, before work is spent on it.
func (s BundleStore) CheckFree(name string) error {
	if stored, err := s.storedName(name); err == nil {
		return s.existsError(stored)
	}
	return nil
}

func (s BundleStore) existsError(name string) error {
	return errdefs.New(api.CodeAlreadyExists, "the %s %q exists already", s.noun, name)
}

// Rename gives an entry another name.
func (s BundleStore) Rename(ctx context.Context, entry Frozen, to string) error {
	return s.withLock(ctx, func() error {
		from, err := s.storedName(entry.Name)
		if err != nil {
			return err
		}
		if err := entry.CheckUnchanged(); err != nil {
			return err
		}
		if other, err := s.storedName(to); err == nil && other != from {
			return s.existsError(other)
		}
		return hostfs.Rename(s.path(from), s.path(to))
	})
}

// Remove deletes an entry, readable or not, and the templates made from it.
// Whatever else was made from it is unharmed.
func (s BundleStore) Remove(ctx context.Context, name string) error {
	return s.removeWith(ctx, name, func(entry Frozen) error { return s.home.purgeFolder(entry.Dir) })
}

// RemoveEntry is Remove for an entry that was read earlier. One that has taken its name
// since is left alone.
func (s BundleStore) RemoveEntry(ctx context.Context, entry Frozen) error {
	return s.removeWith(ctx, entry.Name, func(Frozen) error {
		if err := entry.CheckUnchanged(); err != nil {
			return err
		}
		return s.home.purgeFolder(entry.Dir)
	})
}

// removeWith has remove take an entry's folder away, and then deletes the templates made from it.
func (s BundleStore) removeWith(ctx context.Context, name string, remove func(Frozen) error) error {
	var entry Frozen
	err := s.withLock(ctx, func() error {
		stored, err := s.storedName(name)
		if err != nil {
			return err
		}
		entry = readFrozen(s.path(stored))
		return remove(entry)
	})
	if err != nil {
		return err
	}
	return s.home.removeTemplatesOf(ctx, entry.ID)
}

// removeTemplatesOf deletes the templates of the images, snapshots or VMs with these ids.
func (h Home) removeTemplatesOf(ctx context.Context, ids ...string) error {
	for _, template := range h.Templates().List() {
		if template.Origin == "" || !slices.Contains(ids, template.Origin) {
			continue
		}
		err := h.Templates().Remove(ctx, template.Name)
		if err != nil && !errdefs.Is(err, api.CodeNotFound) {
			return err
		}
	}
	return nil
}

// withLock keeps out every other change of the entries.
func (s BundleStore) withLock(ctx context.Context, change func() error) error {
	if err := ignoreExist(os.Mkdir(s.dir, 0o700)); err != nil {
		return err
	}
	return withLock(ctx, s.dir, change)
}
