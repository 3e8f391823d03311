package worktree

import (
	"errors"
	"io"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
)

// An edit keeps its files in a work folder at the top of the tree:
//
//	N.new      what step N writes, until that has its name
//	N.old      what step N has replaced
//	committing exists once all the new files are whole, and names may have changed
//
// Those and the steps are all that Rollback needs, so another process can call it.
const (
	workFolderPrefix = ".mirage-edit-"
	committingFile   = "committing"
)

// Step changes one path.
type Step struct {
	// Old is what the path must have for the edit to go ahead.
	Old manifest.Version
	New manifest.Entry
}

// Edit changes several paths of a tree, all or none. Files change by renames alone, so taking
// an edit back needs no room on the disk.
type Edit struct {
	tree   *Tree
	folder string
	work   int
	steps  []Step
	// needed has the folders that will hold a file after the commit, or after the rollback.
	needed manifest.Folders
}

// BeginEdit makes the work folder of an edit. The caller ends it with Finish or Rollback,
// and closes it.
func (t *Tree) BeginEdit(id string) (*Edit, error) {
	if err := unix.Mkdirat(t.top(), workFolderPrefix+id, 0o700); err != nil {
		return nil, t.pathError("write", "", err)
	}
	return t.ResumeEdit(id)
}

// ResumeEdit returns an edit that a process has left unfinished. The error is
// fs.ErrNotExist if nothing is left of it.
func (t *Tree) ResumeEdit(id string) (*Edit, error) {
	folder := workFolderPrefix + id
	work, err := unix.Openat(t.top(), folder, openFolder, 0)
	if err != nil {
		return nil, t.pathError("open", folder, err)
	}
	return &Edit{tree: t, folder: folder, work: work, needed: manifest.Folders{}}, nil
}

// Close leaves the edit as it is on the disk.
func (e *Edit) Close() { _ = unix.Close(e.work) }

// Steps returns the steps that have been added.
func (e *Edit) Steps() []Step { return e.steps }

func (e *Edit) newFile(step int) place { return place{dir: e.work, name: strconv.Itoa(step) + ".new"} }
func (e *Edit) oldFile(step int) place { return place{dir: e.work, name: strconv.Itoa(step) + ".old"} }

// Add writes the content of a step to the work folder. The tree does not change yet.
func (e *Edit) Add(step Step, content io.Reader) error {
	staged := e.newFile(len(e.steps))
	e.steps = append(e.steps, step)
	if step.New.Kind == manifest.Absent {
		return nil
	}
	e.needed.AddAbove(step.New.Path)
	create, err := e.tree.creator(step.New, content)
	if err != nil {
		return err
	}
	if err := create(staged); err != nil {
		return e.tree.pathError("write", step.New.Path, err)
	}
	if step.New.Kind == manifest.Link {
		return nil
	}
	return e.tree.pathError("write", step.New.Path, e.inherit(staged, step))
}

// inherit gives a new file the permissions that its step asks for, and the owner and the
// attributes of the file that it replaces.
func (e *Edit) inherit(staged place, step Step) error {
	fd, err := unix.Openat(staged.dir, staged.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if step.Old.Kind.IsFile() {
		if err := archive.Inherit(fd, filepath.Join(e.tree.dir, step.New.Path)); err != nil {
			return err
		}
	}
	if step.New.Perm == 0 {
		return nil
	}
	return unix.Fchmod(fd, uint32(withKind(step.New.Perm, step.New.Kind)))
}

// Commit gives the new files their names. It fails with the code conflict if a path does not
// have what its step expects.
func (e *Edit) Commit() error {
	if err := e.flushNewFiles(); err != nil {
		return err
	}
	if err := e.tree.createFile(place{dir: e.work, name: committingFile}, manifest.Regular, noContent()); err != nil {
		return e.tree.pathError("write", e.folder, err)
	}
	if err := unix.Fsync(e.work); err != nil {
		return e.tree.pathError("write", e.folder, err)
	}
	// Deletions come first, since a folder may take a file's name, or a file a folder's.
	for _, deletions := range []bool{true, false} {
		for i, step := range e.steps {
			if (step.New.Kind == manifest.Absent) != deletions {
				continue
			}
			if err := e.swap(i); err != nil {
				return e.explain(step.New.Path, err)
			}
		}
	}
	// Every rename has been into or out of this folder.
	return e.tree.pathError("write", e.folder, unix.Fsync(e.work))
}

// flushNewFiles keeps a power cut from leaving a name on a file without its content.
func (e *Edit) flushNewFiles() error {
	const fewSteps = 100
	if len(e.steps) > fewSteps {
		return flushFileSystem(e.work)
	}
	for i, step := range e.steps {
		if !step.New.Kind.IsFile() {
			continue
		}
		file, err := openFile(e.newFile(i))
		if err != nil {
			return e.tree.pathError("write", step.New.Path, err)
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// errChanged says that a path does not have what its step expects.
var errChanged = errors.New("changed")

// swap carries out one step. The old file is checked after it has been moved away, so that a
// save by an editor cannot come between the check and the change.
func (e *Edit) swap(i int) error {
	step := e.steps[i]
	how := makeIfMissing
	if step.Old.Kind != manifest.Absent {
		how = failIfMissing
	}
	at, err := e.tree.locate(step.New.Path, how)
	if err != nil {
		return err
	}
	if step.Old.Kind == manifest.Absent {
		_ = unix.Unlinkat(at.dir, at.name, unix.AT_REMOVEDIR) // An empty folder gives way.
		return rename(e.newFile(i), at)
	}

	if err := rename(at, e.oldFile(i)); err != nil {
		return err
	}
	if step.New.Kind != manifest.Absent {
		if err := rename(e.newFile(i), at); err != nil {
			return err
		}
	}
	var replaced manifest.Entry
	if err := lookAt(e.oldFile(i), step.New.Path, e.tree.hashInto(&replaced)); err != nil {
		return err
	}
	if replaced.Version != step.Old {
		return errChanged
	}
	if step.New.Kind == manifest.Absent {
		e.tree.pruneAbove(step.New.Path, e.needed)
	}
	return nil
}

func (e *Edit) explain(name string, err error) error {
	switch {
	case errors.Is(err, errChanged), errors.Is(err, unix.ENOENT):
		return errdefs.New(api.CodeConflict, "%.300q changed while it was about to be replaced", name).
			WithHint("Nothing was changed. Call again.")
	case errors.Is(err, unix.EEXIST), errors.Is(err, unix.ENOTDIR):
		return errdefs.New(api.CodeConflict, "something else is in the way of %.300q", name).
			WithHint("Nothing was changed. It may be a folder with ignored files, or a name that " +
				"differs only in letter case. Move it away.")
	case errors.Is(err, unix.EXDEV):
		return errdefs.New(api.CodeUnsupported, "%.300q is on another file system than its workspace", name).
			WithHint("Nothing was changed. Name the other paths, and copy this one with `mirage cp` (file_copy).")
	}
	return e.tree.pathError("write", name, err)
}

// Finish deletes the work folder, with the files that were replaced.
func (e *Edit) Finish() error {
	// Without this file, what is left of the folder can no longer be taken for a commit.
	if err := unix.Unlinkat(e.work, committingFile, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return e.tree.pathError("delete", e.folder, err)
	}
	return e.tree.pathError("delete", e.folder, partialfile.RemoveAll(e.tree.top(), e.folder))
}

// rename never replaces anything.
func rename(from, to place) error {
	err := renameIfFree(from, to)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// A network file system may not be able to do that in one step.
	if exists(to) {
		return unix.EEXIST
	}
	return unix.Renameat(from.dir, from.name, to.dir, to.name)
}

func exists(at place) bool {
	var stat unix.Stat_t
	return unix.Fstatat(at.dir, at.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
}
