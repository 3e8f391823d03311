package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const frozenFile = "bundle.json"

// Frozen is a bundle that never changes: an image, a snapshot or a template.
type Frozen struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Origin says where it came from: an image's reference or file, or the id of
	// a template's source.
	Origin string `json:"origin,omitempty"`
	// Digest identifies an image's content at its origin.
	Digest string `json:"digest,omitempty"`
	// Owner is the op.Client.Owner of the caller that imported or committed an image.
	Owner string `json:"owner,omitempty"`
	vm.Bundle

	// Name is the name of its folder, Dir.
	Name string `json:"-"`
	Dir  string `json:"-"`
	// Err is set in a listing for an entry that cannot be read.
	Err error `json:"-"`
}

// CheckUnchanged refuses a bundle that is no longer where it was read.
func (f Frozen) CheckUnchanged() error {
	now := BundleStore{dir: filepath.Dir(f.Dir)}.read(filepath.Base(f.Dir))
	if now.ID != f.ID {
		return Superseded(cmp.Or(f.Name, f.ID))
	}
	return nil
}

// Superseded is the error of a call whose snapshot or image has lost its name meanwhile.
func Superseded(name string) error {
	return errdefs.New(api.CodeWrongState, "%s was replaced, renamed or deleted after this call began", name).
		WithHint("Look at what has that name now, and repeat the call if you still mean it.")
}

// BundleStore is a folder of frozen bundles, whose names differ in more than case.
type BundleStore struct {
	home Home
	dir  string
	noun string
	// listHint says how to see what is on the bundles.
	listHint string
}

// Images returns the bundles of local images.
func (h Home) Images() BundleStore {
	return BundleStore{h, h.path("images"), "image", "See them with `mirage image ls` (image_list)."}
}

// Templates returns the bundles of warm templates.
func (h Home) Templates() BundleStore { return BundleStore{h, h.path("templates"), "template", ""} }

// Kernels returns the bundles that has, for each architecture, the boot files that
// new Linux VMs get. It makes them independent of the cache.
func (h Home) Kernels() BundleStore { return BundleStore{h, h.path("boot"), "kernel", ""} }

// Snapshots returns the bundles of a VM's snapshots.
func (v *VM) Snapshots() BundleStore {
	return BundleStore{v.home, v.Path("snapshots"), "snapshot", "See them with `mirage snapshots ls " + v.Name + "` (vm_info)."}
}

// Names lists the entries without reading them.
func (s BundleStore) Names() []string { return entries(s.dir) }

// Has reports whether an entry is sure to have exactly this name, without listing the
// bundles. On a file system that ignores case it cannot be sure.
func (s BundleStore) Has(name string) bool {
	if name == "" || name[0] == '.' || strings.Contains(name, "/") {
		return false
	}
	info, err := os.Lstat(filepath.Join(s.dir, name))
	if err != nil {
		return false
	}
	for _, spelling := range []string{strings.ToUpper(name), strings.ToLower(name)} {
		other, err := os.Lstat(filepath.Join(s.dir, spelling))
		if spelling != name && err == nil && os.SameFile(info, other) {
			return false
		}
	}
	return true
}

// find returns the stored spelling of name.
func (s BundleStore) find(name string) (string, error) {
	if s.Has(name) {
		return name, nil
	}
	names := s.Names()
	if i := slices.IndexFunc(names, func(stored string) bool { return strings.EqualFold(stored, name) }); i >= 0 {
		return names[i], nil
	}
	return "", errdefs.New(api.CodeNotFound, "there is no %s %.80q", s.noun, name).WithHint("%s%s", suggest.Name(name, names), s.listHint)
}

// Get reads one entry.
func (s BundleStore) Get(name string) (Frozen, error) {
	name, err := s.find(name)
	if err != nil {
		return Frozen{}, err
	}
	frozen := s.read(name)
	return frozen, frozen.Err
}

func (s BundleStore) read(name string) Frozen {
	dir := filepath.Join(s.dir, name)
	frozen, err := hostfs.ReadJSON[Frozen](filepath.Join(dir, frozenFile), format)
	frozen.Name, frozen.Dir, frozen.Err = name, dir, err
	return frozen
}

// List reads every entry, oldest first.
func (s BundleStore) List() []Frozen { return s.Read(s.Names()...) }

// Read is List for some of the names that Names gives.
func (s BundleStore) Read(names ...string) []Frozen {
	var list []Frozen
	for _, name := range names {
		list = append(list, s.read(name))
	}
	slices.SortStableFunc(list, func(a, b Frozen) int { return a.Created.Compare(b.Created) })
	return list
}

// Put commits a stage, which holds the files of frozen, under frozen.Name.
// With replace, an entry of that name gives way.
func (s BundleStore) Put(ctx context.Context, stage *Stage, frozen Frozen, replace bool) (Frozen, error) {
	frozen, err := stage.seal(frozen)
	if err != nil {
		return Frozen{}, err
	}
	frozen.Dir = filepath.Join(s.dir, frozen.Name)
	return frozen, s.locked(ctx, func() error {
		if old, err := s.find(frozen.Name); err == nil {
			if !replace {
				return s.taken(old)
			}
			return s.swap(stage, old, frozen.Dir)
		}
		return stage.moveTo(frozen.Dir)
	})
}

// Replace is Put in the place of old, and of no other entry that has its name by now.
func (s BundleStore) Replace(ctx context.Context, stage *Stage, frozen, old Frozen) (Frozen, error) {
	frozen, err := stage.seal(frozen)
	if err != nil {
		return Frozen{}, err
	}
	frozen.Dir = filepath.Join(s.dir, frozen.Name)
	return frozen, s.locked(ctx, func() error {
		if err := old.CheckUnchanged(); err != nil {
			return err
		}
		return s.swap(stage, old.Name, frozen.Dir)
	})
}

// seal makes a stage, which holds the files of frozen, a durable frozen bundle.
func (s *Stage) seal(frozen Frozen) (Frozen, error) {
	frozen.Format, frozen.ID, frozen.Created = format, cmp.Or(frozen.ID, vm.NewID()), time.Now().UTC()
	frozen.Files.Writable = false
	if err := s.sync(); err != nil {
		return Frozen{}, err
	}
	return frozen, hostfs.WriteJSON(s.Path(frozenFile), frozen)
}

// swap puts a stage in the place of an entry with no moment in which there is
// neither. The stage is left holding the old entry, for its Discard.
func (s BundleStore) swap(stage *Stage, old, dir string) error {
	if err := os.Rename(filepath.Join(s.dir, old), dir); err != nil && filepath.Base(dir) != old {
		return err
	}
	return hostfs.Exchange(stage.Dir, dir)
}

// CheckFree refuses a name that is taken, before work is spent on it.
func (s BundleStore) CheckFree(name string) error {
	if old, err := s.find(name); err == nil {
		return s.taken(old)
	}
	return nil
}

func (s BundleStore) taken(name string) error {
	return errdefs.New(api.CodeAlreadyExists, "the %s %q exists already", s.noun, name)
}

// Rename gives an entry another name.
func (s BundleStore) Rename(ctx context.Context, entry Frozen, to string) error {
	return s.locked(ctx, func() error {
		from, err := s.find(entry.Name)
		if err != nil {
			return err
		}
		if err := entry.CheckUnchanged(); err != nil {
			return err
		}
		if other, err := s.find(to); err == nil && other != from {
			return s.taken(other)
		}
		return hostfs.Rename(filepath.Join(s.dir, from), filepath.Join(s.dir, to))
	})
}

// Remove deletes an entry, readable or not, and the templates made from it.
// Whatever else was made from it is unharmed.
func (s BundleStore) Remove(ctx context.Context, name string) error {
	return s.take(ctx, name, func(entry Frozen) error { return s.home.discard(entry.Dir) })
}

// RemoveEntry is Remove for an entry that was read earlier. One that has taken its name
// since is left alone.
func (s BundleStore) RemoveEntry(ctx context.Context, entry Frozen) error {
	return s.take(ctx, entry.Name, func(Frozen) error {
		if err := entry.CheckUnchanged(); err != nil {
			return err
		}
		return s.home.discard(entry.Dir)
	})
}

// take has move get an entry off the bundles, and drops the templates made from it.
func (s BundleStore) take(ctx context.Context, name string, move func(Frozen) error) error {
	var removed Frozen
	err := s.locked(ctx, func() error {
		name, err := s.find(name)
		if err != nil {
			return err
		}
		removed = s.read(name)
		return move(removed)
	})
	if err != nil {
		return err
	}
	return s.home.dropTemplates(ctx, removed.ID)
}

func (h Home) dropTemplates(ctx context.Context, origins ...string) error {
	for _, template := range h.Templates().List() {
		if template.Origin != "" && slices.Contains(origins, template.Origin) {
			if err := h.Templates().Remove(ctx, template.Name); err != nil && !errdefs.Is(err, api.CodeNotFound) {
				return err
			}
		}
	}
	return nil
}

func (s BundleStore) locked(ctx context.Context, change func() error) error {
	if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return withLock(ctx, s.dir, change)
}

func withLock(ctx context.Context, dir string, change func() error) error {
	lock, err := hostfs.LockDir(ctx, dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// Dir returns the folder that holds the bundles.
func (s BundleStore) Dir() string { return s.dir }
