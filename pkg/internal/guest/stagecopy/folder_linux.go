package stagecopy

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
)

// unfinishedFolder is a folder that has yet to get the attributes of its entry.
type unfinishedFolder struct {
	location string
	entry    copysource.Entry
	existed  bool
}

// ensureFolder returns the location of a folder, and makes what is missing of it.
func (w *writer) ensureFolder(dir string, permissions uint32) (string, error) {
	location, err := inroot.Resolve(w.root, dir)
	if err != nil {
		return "", err
	}
	return location, w.mkdirAll(location, permissions)
}

func (w *writer) mkdirAll(location string, permissions uint32) error {
	if len(location) > inroot.MaxPath {
		return inroot.PathError("mkdir", location, unix.ENAMETOOLONG)
	}
	if _, err := w.root.Folder(location); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := w.mkdirAll(path.Dir(location), permissions); err != nil {
		return err
	}
	parent, name, err := w.root.Parent(location)
	if err != nil {
		return err
	}
	return inroot.PathError("mkdir", location, w.mkdir(parent, name, permissions))
}

// mkdir makes a folder for which there is no entry.
func (w *writer) mkdir(parent int, name string, permissions uint32) error {
	if err := unix.Mkdirat(parent, name, permissions); err != nil {
		return err
	}
	if w.owner != nil {
		err := unix.Fchownat(parent, name, int(w.owner.UID), int(w.owner.GID), unix.AT_SYMLINK_NOFOLLOW)
		if err != nil {
			return err
		}
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	// This undoes the umask, and keeps a setgid bit that the folder has inherited.
	return unix.Fchmodat(parent, name, permissions|stat.Mode&unix.S_ISGID, 0)
}

// addFolder makes a member that is a folder, or merges it with the one that is there.
func (w *writer) addFolder(location string, entry *copysource.Entry) error {
	mkdir := func(parent int, name string) error { return unix.Mkdirat(parent, name, 0o700) }
	parent, name, err := w.root.Parent(location)
	if err != nil {
		return err
	}
	err = inroot.PathError("mkdir", location, mkdir(parent, name))
	existed := errors.Is(err, unix.EEXIST)
	switch {
	case existed && w.isFolder(location):
	case existed && w.inArchive:
		if err := w.replace(location, mkdir); err != nil {
			return err
		}
	case existed:
		return w.mergeThroughLink(location)
	case err != nil:
		return err
	}
	w.locations[path.Join("/", entry.Path)] = location
	w.unfinished = append(w.unfinished, unfinishedFolder{location: location, entry: *entry, existed: existed})
	return nil
}

// mergeThroughLink accepts a link to a folder in the place of one, such as /lib in most images.
// That folder keeps its attributes.
func (w *writer) mergeThroughLink(location string) error {
	target, err := inroot.Resolve(w.root, location)
	if err != nil {
		return err
	}
	if !w.isFolder(target) {
		return inroot.PathError("mkdir", location, unix.ENOTDIR)
	}
	return nil
}

// finishSource gives the folders of the current source their attributes.
func (w *writer) finishSource() error {
	// An archive may list a folder twice, and then the later entry counts.
	finished := map[string]bool{}
	for _, folder := range slices.Backward(w.unfinished) {
		// A later entry of an archive may also have replaced it.
		if finished[folder.location] || (w.inArchive && !w.isFolder(folder.location)) {
			continue
		}
		finished[folder.location] = true
		if err := w.finishFolder(&folder); err != nil {
			return err
		}
	}
	w.unfinished = nil
	w.lastNewFile = newFile{}
	clear(w.locations)
	return nil
}

func (w *writer) finishFolder(folder *unfinishedFolder) error {
	parent, name, err := w.root.Parent(folder.location)
	if err != nil {
		return err
	}
	entry := &folder.entry
	switch {
	case entry.Role == copysource.Source:
		err = setTime(parent, name, entry)
	case entry.Role == copysource.Parent && folder.existed:
		err = unix.Fchmodat(parent, name, entry.Mode&permissionBits, 0)
	default:
		err = w.setAttributes(parent, name, entry)
	}
	return inroot.PathError("set the attributes of", folder.location, err)
}
