package stagecopy

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// writer puts the entries of one instruction in their places. A location is a path in the root
// that leads through no link.
type writer struct {
	root  *inroot.Root
	dest  string
	owner *Owner
	chmod chmod

	// base is the location of the current source's members, and inArchive says that it is an archive.
	base      string
	inArchive bool
	// locations has those of the source's folders, by their paths in it.
	locations map[string]string
	// unfinished are the source's folders. They get their attributes last, because adding
	// a file changes a folder's time, and a file can inherit from its folder.
	unfinished []unfinishedFolder
	// lastNewFile is how the last new file came into being.
	lastNewFile newFile
}

// filler writes an entry's content to a new file.
type filler func(fd int) error

func newWriter(target wire.StageTarget, owner *Owner) (*writer, error) {
	parsed, err := parseChmod(target.Chmod)
	if err != nil {
		return nil, err
	}
	root, err := inroot.Open(target.Root)
	if err != nil {
		return nil, err
	}
	return &writer{root: root, dest: target.Dest, owner: owner, chmod: parsed, locations: map[string]string{}}, nil
}

func (w *writer) add(entry *copysource.Entry, fill filler) error {
	if entry.Role == copysource.Source || entry.Role == copysource.Archive {
		return w.beginSource(entry, fill)
	}
	location, err := w.locate(entry.Path)
	if err != nil {
		return err
	}
	if entry.Type() == unix.S_IFDIR {
		return w.addFolder(location, entry)
	}
	return w.addFile(location, entry, fill)
}

func (w *writer) beginSource(entry *copysource.Entry, fill filler) error {
	if err := w.finishSource(); err != nil {
		return err
	}
	w.inArchive = entry.Role == copysource.Archive
	var err error
	switch {
	case w.inArchive:
		w.base, err = w.ensureFolder(w.dest, defaultFolderMode)
		return err
	case entry.IsSourceFolder():
		w.base, err = w.ensureFolder(w.dest, w.chmod.forNewFolders())
		w.unfinished = append(w.unfinished, unfinishedFolder{location: w.base, entry: *entry})
		return err
	}
	location, err := w.locateSingleFile(entry.Path)
	if err != nil {
		return err
	}
	return w.addFile(location, entry, fill)
}

// locateSingleFile returns the location for a source that is no folder. That is in the
// destination if this is a folder or is written as one, and otherwise the destination itself.
func (w *writer) locateSingleFile(name string) (string, error) {
	location, err := inroot.Resolve(w.root, w.dest)
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(w.dest, "/") || strings.HasSuffix(w.dest, "/.") || w.isFolder(location) {
		location = path.Join(location, path.Join("/", name))
	}
	return location, w.mkdirAll(path.Dir(location), w.chmod.forNewFolders())
}

// locate returns the location of a member, and makes the folders above it, which an archive need
// not list. It follows links up to the last name.
func (w *writer) locate(member string) (string, error) {
	dir, name := path.Split(path.Join("/", member))
	dir = path.Clean(dir)
	folder, known := w.locations[dir]
	if !known {
		var err error
		folder, err = w.ensureFolder(path.Join(w.base, dir), defaultFolderMode)
		if err != nil {
			return "", err
		}
		w.locations[dir] = folder
	}
	return path.Join(folder, name), nil
}

func (w *writer) isFolder(location string) bool {
	stat, err := w.root.Lstat(location)
	return err == nil && inroot.Type(&stat) == unix.S_IFDIR
}

// replace calls create, and if something is in its way, removes that and calls it again.
// So nothing is ever written through a link, to a device or to another name of a file.
func (w *writer) replace(location string, create func(folder int, name string) error) error {
	attempt := func() error {
		folder, name, err := w.root.Parent(location)
		if err != nil {
			return err
		}
		return inroot.PathError("create", location, create(folder, name))
	}
	if err := attempt(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	// Only an archive replaces a folder, and never the destination itself.
	if (!w.inArchive || location == w.base) && w.isFolder(location) {
		return inroot.PathError("create", location, unix.EISDIR)
	}
	if err := w.remove(location); err != nil {
		return err
	}
	return attempt()
}

// remove removes a file, or a folder with its content.
func (w *writer) remove(location string) error {
	stat, err := w.root.Lstat(location)
	if err != nil {
		return err
	}
	flags := 0
	if inroot.Type(&stat) == unix.S_IFDIR {
		flags = unix.AT_REMOVEDIR
		names, err := w.root.Names(location)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := w.remove(path.Join(location, name)); err != nil {
				return err
			}
		}
	}
	if inroot.Type(&stat) != unix.S_IFREG {
		// Paths that led through it now lead elsewhere.
		clear(w.locations)
		w.lastNewFile = newFile{}
	}
	folder, name, err := w.root.Parent(location)
	if err != nil {
		return err
	}
	return inroot.PathError("remove", location, unix.Unlinkat(folder, name, flags))
}
