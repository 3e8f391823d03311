package worktree

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
)

// Rollback takes back as much of the edit as was done, and deletes its work folder. steps are
// all that it was to have. It can be repeated after a failure or a kill.
//
// Somebody may have worked in the tree since a process died. What they wrote stays. The file
// that belongs in its place is put beside it under another name, and those names are returned.
func (e *Edit) Rollback(steps []Step) (setAside []string, err error) {
	e.steps = steps
	if !exists(place{dir: e.work, name: committingFile}) {
		return nil, e.Finish()
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the files that were replaced are still in %s: %w", path.Join(e.tree.dir, e.folder), err)
		}
	}()
	e.tree.keepOpen(1) // Folders may have been moved meanwhile.
	clear(e.needed)
	for _, step := range e.steps {
		if step.Old.Kind != manifest.Absent {
			e.needed.AddAbove(step.New.Path)
		}
	}
	for i, step := range e.steps {
		if err := e.takeBackNew(i); err != nil {
			return nil, e.tree.pathError("delete", step.New.Path, err)
		}
	}
	for i, step := range e.steps {
		name, err := e.putBackOld(i)
		if err != nil {
			return setAside, e.tree.pathError("restore", step.New.Path, err)
		}
		if name != step.New.Path {
			setAside = append(setAside, name)
		}
	}
	return setAside, e.Finish()
}

// takeBackNew removes what a step has written, unless it has been changed since.
func (e *Edit) takeBackNew(i int) error {
	step := e.steps[i]
	if step.New.Kind == manifest.Absent {
		return nil
	}
	if !exists(e.newFile(i)) {
		present, err := e.tree.Hash(step.New.Path)
		if err != nil || present.Version != step.New.Version {
			return err
		}
		at, err := e.tree.locate(step.New.Path, failIfMissing)
		if err != nil {
			return err
		}
		if err := rename(at, e.newFile(i)); err != nil {
			return err
		}
	}
	if step.Old.Kind == manifest.Absent {
		e.tree.pruneAbove(step.New.Path, e.needed)
	}
	return nil
}

// putBackOld returns the path that the replaced file of a step has afterwards.
func (e *Edit) putBackOld(i int) (string, error) {
	name := e.steps[i].New.Path
	if !exists(e.oldFile(i)) {
		return name, nil
	}
	suffix := ".before-" + strings.TrimPrefix(e.folder, workFolderPrefix)
	// The last choice is for a file whose folder has become a file, or whose name is too long.
	choices := []string{name, name + suffix, e.oldFile(i).name + suffix}
	var err error
	for _, choice := range choices {
		var at place
		at, err = e.tree.locate(choice, makeIfMissing)
		if err == nil {
			err = rename(e.oldFile(i), at)
		}
		isTaken := errors.Is(err, unix.EEXIST) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENAMETOOLONG)
		if !isTaken {
			return choice, err
		}
	}
	return "", err
}
