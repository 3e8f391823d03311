package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Survey is the host's folder at one moment, as far as the guest may have it.
type Survey struct {
	// present is what the base would be if all of the host's changes were carried across.
	present base
	// nested are the folders that have a .git of their own.
	nested []string
	// credentials are the files that were left out for being such.
	credentials []string
	// withheld are the base's files that the host still has, and that are left out by now.
	// They count as unchanged.
	withheld []string
	// restamped says that present would spare the next survey some reading.
	restamped bool
	isIgnored bool
}

// surveyor is a survey under way.
type surveyor struct {
	*Survey
	workspace *Workspace
	tree      *worktree.Tree
	screen    *credentialScreen
	pack      *pack
	// ahead is the part of the base that the walk has not reached, and unseen what it has passed.
	ahead, unseen []file
	// newInodes are those of the files that the base lacks.
	newInodes map[uint64]bool
}

// Survey reads the files of the host's folder that differ from the base.
func (w *Workspace) Survey(ctx context.Context) (*Survey, error) {
	// Half of an apply must not pass for the host's edits, and be sent to a guest.
	host, err := w.lockHost(ctx)
	if err != nil {
		return nil, err
	}
	defer host.close()
	if w.Record.Base == "" {
		// A first copy takes long, and no guest has edits to lose by it.
		host.lock.Release()
	}
	tree := host.tree
	ignore, err := gitignore.Open(w.Record.Host, nil)
	if err != nil {
		return nil, err
	}
	s := &surveyor{
		Survey:    &Survey{present: w.base, isIgnored: ignore.Ignored()},
		workspace: w,
		tree:      tree,
		screen:    w.newCredentialScreen(),
		ahead:     w.base.files,
		newInodes: map[uint64]bool{},
	}
	s.pack, err = w.packs.create(w.stage.Dir)
	if err != nil {
		return nil, err
	}
	s.present.files = make([]file, 0, len(w.base.files))
	s.present.frozen = append(slices.Clone(w.base.frozen), s.pack)
	s.present.Outside = ignore.Outside()

	err = tree.Scan(ctx, worktree.Scanner{
		Ignore:    ignore,
		LeavesOut: w.leavesOut,
		Nested:    func(path string) { s.nested = append(s.nested, path) },
		Visit:     s.visit,
	})
	if err != nil {
		return nil, err
	}
	s.unseen = append(s.unseen, s.ahead...)
	return s.Survey, s.keepWithheld()
}

func (w *Workspace) openHost() (*worktree.Tree, error) {
	tree, err := worktree.Open(w.Record.Host, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.New(api.CodeNotFound, "the workspace's folder %s is not on the host", w.Record.Host).
			WithHint("If it has moved, move it back, or give the patch of `mirage diff` (vm_diff) to `git apply`.")
	}
	return tree, err
}

func (s *surveyor) visit(entry manifest.Entry) error {
	if len(s.present.files) >= manyFiles {
		collectSooner()
	}
	known := s.reach(entry.Path)
	if known.Unchanged(entry) {
		s.present.files = append(s.present.files, known)
		return nil
	}
	if known.Kind == entry.Kind && known.Size == entry.Size {
		hashed, err := s.tree.Hash(entry.Path)
		if err != nil {
			return err
		}
		if hashed.Version == known.Version {
			known.Stamp = hashed.Stamp
			s.restamped = true
			s.present.files = append(s.present.files, known)
			return nil
		}
	}

	isNew := known.Kind == manifest.Absent
	isCredential, err := s.screen.has(entry, isNew)
	if err != nil {
		return err
	}
	if isCredential {
		s.credentials = append(s.credentials, entry.Path)
		if !isNew {
			s.unseen = append(s.unseen, known)
		}
		return nil
	}
	if isNew && len(s.workspace.base.files) > 0 {
		s.newInodes[entry.Stamp.Inode] = true
	}
	return s.tree.Look(entry.Path, s.add)
}

// reach moves on to a path in the base, and returns what that has there.
func (s *surveyor) reach(path string) file {
	for len(s.ahead) > 0 {
		next := s.ahead[0]
		if next.Path != path && pathfilter.Compare(next.Path, path) > 0 {
			break
		}
		s.ahead = s.ahead[1:]
		if next.Path == path {
			return next
		}
		s.unseen = append(s.unseen, next)
	}
	return absent(path)
}

func (s *surveyor) add(entry manifest.Entry, content io.Reader) error {
	if !entry.Kind.HasContent() {
		return nil // It has just been deleted.
	}
	entry.Perm = 0
	added, err := s.pack.add(entry, content)
	s.present.files = append(s.present.files, added)
	return err
}

// keepWithheld tells the base's files that were deleted from those that the walk has left out.
func (s *surveyor) keepWithheld() error {
	for _, known := range s.unseen {
		isWithheld := s.workspace.isLeftOut(known.Path)
		if !isWithheld {
			err := s.tree.Look(known.Path, func(entry manifest.Entry, _ io.Reader) error {
				// Where letter case is ignored, a file's old name still leads to it.
				isWithheld = entry.Kind.HasContent() && !s.newInodes[entry.Stamp.Inode]
				return nil
			})
			if err != nil {
				return err
			}
		}
		if isWithheld {
			s.withheld = append(s.withheld, known.Path)
			s.present.files = append(s.present.files, known)
		}
	}
	if len(s.withheld) > 0 {
		slices.SortFunc(s.present.files, byPath)
	}
	return nil
}

// Len returns the number of files.
func (s *Survey) Len() int { return len(s.present.files) }

func (s *Survey) notices() (notices []string) {
	if len(s.credentials) > 0 {
		notices = append(notices, fmt.Sprintf("The workspace leaves out these credential files: %s. "+
			"If one is needed, copy it in by its own path with `mirage cp` (file_copy).",
			op.EnumerateQuoted(s.credentials)))
	}
	if s.isIgnored {
		notices = append(notices, "A repository around this folder ignores it, so the workspace has "+
			"only the files that are tracked. Run `git init` in the folder to get the others.")
	}
	return notices
}
