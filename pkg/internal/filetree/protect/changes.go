package protect

import (
	"io/fs"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// The methods in this file each judge one change. Those that take apply call it if
// the change is allowed. The caller holds the folder's Lock.

// Create judges a new, empty file, a new folder or a new link.
func (g *Guard) Create(path string, entry Entry, apply func() error) error {
	v := view{Guard: g}
	if err := v.checkArriving(path, entry); err != nil {
		return err
	}
	if err := v.checkNewMarker(path); err != nil {
		return err
	}
	if err := apply(); err != nil {
		return err
	}
	g.remember(path)
	return nil
}

// Remove judges the deletion of a file, a link or an empty folder. A guest may
// delete what it could have made.
func (g *Guard) Remove(path string, apply func() error) error {
	v := view{Guard: g}
	entry, err := entryAt(path)
	if err != nil {
		return err
	}
	if err := v.checkLeaving(path, entry); err != nil {
		return err
	}
	if err := v.checkLostMarker(path); err != nil {
		return err
	}
	if err := apply(); err != nil {
		return err
	}
	delete(g.made, path)
	return nil
}

// Rename judges a move as if each entry that moves were deleted and made anew.
func (g *Guard) Rename(from, to string, apply func() error) error {
	before := view{Guard: g}
	after := view{Guard: g, source: from, target: to}
	if err := before.checkLostMarker(from); err != nil {
		return err
	}
	// settings has the paths below from that may be project settings, to remember them at
	// their new place.
	var settings []string
	err := walk(from, func(path string, entry Entry) error {
		suffix := path[len(from):]
		if suffix == "" || isSettings(path) {
			settings = append(settings, suffix)
		}
		if err := before.checkLeaving(path, entry); err != nil {
			return err
		}
		return after.checkArriving(to+suffix, entry)
	})
	if err != nil {
		return err
	}
	if err := after.checkNewMarker(to); err != nil {
		return err
	}
	if err := apply(); err != nil {
		return err
	}
	for _, suffix := range settings {
		delete(g.made, from+suffix)
		g.remember(to + suffix)
	}
	return nil
}

// Link judges a second name for a file, through which the first can be changed too.
func (g *Guard) Link(existing, added string, apply func() error) error {
	if err := g.checkAnyContent(existing); err != nil {
		return err
	}
	return g.Put(added, apply)
}

// Put judges a file that appears whole, with a content that nobody has checked.
func (g *Guard) Put(path string, apply func() error) error {
	if err := g.checkAnyContent(path); err != nil {
		return err
	}
	return g.Create(path, Entry{}, apply)
}

// checkAnyContent refuses a path at which not every content is allowed.
func (g *Guard) checkAnyContent(path string) error {
	checked, err := g.Write(path)
	if err != nil || !checked {
		return err
	}
	return g.refuse(path, path, "a file that Git obeys")
}

// Write judges opening a file for writing. If checked is set, each write to it must
// also pass CheckWrite.
func (g *Guard) Write(path string) (checked bool, err error) {
	v := view{Guard: g}
	if err := v.checkName(path, Entry{}); err != nil {
		return false, err
	}
	format, err := v.formatOf(path)
	if err != nil || format != unchecked {
		return true, err
	}
	return false, g.checkOtherNames(path)
}

// ChecksContent is the result of Write for a file that Create is about to judge.
func (g *Guard) ChecksContent(path string) (bool, error) {
	format, err := view{Guard: g}.formatOf(path)
	return format != unchecked, err
}

// CheckWrite judges one write to a file for which Write has asked for checks.
func (g *Guard) CheckWrite(path string, before, after []byte) error {
	v := view{Guard: g}
	format, err := v.formatOf(path)
	if err != nil {
		return err
	}
	return v.checkContent(path, format, before, after)
}

// Chmod judges a change of permissions. A guest must not turn a hook on or off, or
// keep the host's Git from reading its settings.
func (g *Guard) Chmod(path string, mode fs.FileMode) error {
	const (
		reason           = "a part of a repository that its owner must be able to read"
		ownerRead        = 0o400
		ownerReadAndOpen = 0o500
		othersWrite      = 0o022
	)
	if !mode.IsDir() {
		checked, err := g.Write(path)
		if err != nil {
			return err
		}
		if checked && mode&ownerRead == 0 {
			return g.refuse(path, path, reason)
		}
		return nil
	}

	openToOwner := mode&ownerReadAndOpen == ownerReadAndOpen
	if openToOwner && mode&othersWrite == 0 {
		return nil // This can only open a folder to its owner, and undo a mistake.
	}
	v := view{Guard: g}
	if err := v.checkName(path, Entry{Type: fs.ModeDir}); err != nil {
		return err
	}
	if openToOwner {
		return nil
	}
	// Asking about an entry in the folder takes in the folder itself.
	gitFolder, err := v.enclosingGitFolder(filepath.Join(path, "HEAD"))
	if err != nil || gitFolder == "" {
		return err
	}
	return g.refuse(path, gitFolder, reason)
}

// checkName refuses a path at which the guest may have no entry of that type.
func (v view) checkName(path string, entry Entry) error {
	if err := v.checkSettings(path); err != nil {
		return err
	}
	if err := v.checkGitEntry(path, entry); err != nil {
		return err
	}
	return v.checkReferences(path, entry.Type)
}

// checkArriving judges an entry that is about to be put at path, and what it replaces.
func (v view) checkArriving(path string, entry Entry) error {
	if err := v.checkName(path, entry); err != nil {
		return err
	}
	old, err := entryAt(path)
	switch {
	case hostfs.IsMissing(err):
		return v.checkArrivingContent(path, "", entry)
	case err != nil:
		return err
	case old.Type.IsRegular() && entry.Type.IsRegular():
		return v.checkArrivingContent(path, path, entry)
	}
	if err := v.onDisk().checkLeaving(path, old); err != nil {
		return err
	}
	return v.checkArrivingContent(path, "", entry)
}

// checkLeaving judges an entry that is about to be taken from path.
func (v view) checkLeaving(path string, entry Entry) error {
	if err := v.checkName(path, entry); err != nil {
		return err
	}
	if !entry.Type.IsRegular() {
		return nil
	}
	format, err := v.formatOf(path)
	if err != nil || format == unchecked {
		return err
	}
	content, err := readChecked(path)
	if err != nil {
		return err
	}
	return v.checkContent(path, format, content, nil)
}

// TakesOrdinaryNames reports whether a folder that a guest has just made is unlikely to refuse
// any file whose name has an extension and no leading dot. Each file is judged all the same.
func (g *Guard) TakesOrdinaryNames(dir string) bool {
	v := view{Guard: g}
	example := filepath.Join(dir, "file.txt")
	gitFolder, err := v.enclosingGitFolder(example)
	return err == nil && gitFolder == "" && nameOf(dir) != sharedSettings &&
		v.checkName(example, Entry{}) == nil
}
