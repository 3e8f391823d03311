package files

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// FillWorkspace makes the folder if need be, and puts a stream of files in it.
func (u User) FillWorkspace(request wire.FillWorkspace, r io.Reader) (wire.WorkspaceFilled, error) {
	present, _ := os.ReadDir(request.Dir) // A folder that is missing is as good as empty.
	filled := wire.WorkspaceFilled{WasEmpty: len(present) == 0}
	tree, err := u.makeWorkspace(request.Dir)
	if err != nil {
		return filled, err
	}
	defer tree.Close()

	written := newListing()
	decoder := manifest.NewDecoder(r)
	for {
		entry, err := decoder.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return filled, err
		}
		entry, err = tree.Put(entry, decoder.Content(entry))
		if err != nil {
			return filled, explain(err)
		}
		written.add(entry)
	}
	if request.Cache != "" {
		saveCache(request.Cache, written.encoded())
	}
	return filled, nil
}

func (u User) makeWorkspace(dir string) (*worktree.Tree, error) {
	if err := u.Owner.MkdirAll(dir); err != nil {
		return nil, explain(err)
	}
	// The image may have the folder already, and as root's.
	if u.Owner != nil {
		if err := os.Chown(dir, u.Owner.UID, u.Owner.GID); err != nil {
			return nil, explain(err)
		}
	}
	return worktree.Open(dir, u.Owner)
}

// ReadWorkspace writes what is at each of some paths to w.
func (u User) ReadWorkspace(request wire.ReadWorkspace, w io.Writer) error {
	encoder := manifest.NewEncoder(w)
	look := func(path string, _ func(manifest.Entry, io.Reader) error) error {
		return encoder.Put(manifest.Entry{Path: path})
	}
	// If the folder is gone, so is each of its files.
	tree, err := worktree.Open(request.Dir, nil)
	if err == nil {
		defer tree.Close()
		look = tree.Look
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, path := range request.Paths {
		if err := look(path, encoder.PutWithContent); err != nil {
			return err
		}
	}
	return encoder.Close()
}

// EditWorkspace makes all the changes of a stream, or none.
func (u User) EditWorkspace(request wire.EditWorkspace, r io.Reader) error {
	tree, err := u.makeWorkspace(request.Dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	edit, err := tree.BeginEdit(request.ID)
	if err != nil {
		return explain(err)
	}
	defer edit.Close()
	if err := commitSteps(edit, manifest.NewDecoder(r)); err != nil {
		_, rollbackErr := edit.Rollback(edit.Steps())
		return errors.Join(explain(err), rollbackErr)
	}
	return edit.Finish()
}

func commitSteps(edit *worktree.Edit, decoder *manifest.Decoder) error {
	for {
		old, err := decoder.Next()
		if errors.Is(err, io.EOF) {
			return edit.Commit()
		}
		if err != nil {
			return err
		}
		entry, err := decoder.Next()
		if err != nil {
			return err
		}
		if err := edit.Add(worktree.Step{Old: old.Version, New: entry}, decoder.Content(entry)); err != nil {
			return err
		}
	}
}
