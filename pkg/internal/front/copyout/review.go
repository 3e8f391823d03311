package copyout

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// review goes through a staged copy, deletes what must not land, and works out what
// the rest will do.
type review struct {
	judge   protect.Copy
	staged  string
	outcome *Outcome
	// newGitFolders are the host paths of those that the copy brings.
	newGitFolders []string
	// unchanged counts the files that the host has exactly so, and that need not be written.
	unchanged archive.Report
}

// hostPath returns where a staged entry will land.
func (r *review) hostPath(staged string) string {
	return r.outcome.Landing + staged[len(r.staged):]
}

// name returns an entry's path below the copy.
func (r *review) name(staged string) string {
	return strings.TrimPrefix(staged[len(r.staged):], "/")
}

func (r *review) visit(staged string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	droppedKeys, err := r.judge.Admit(r.hostPath(staged))
	refusal, refused := errors.AsType[*protect.Refusal](err)
	switch {
	case err == nil:
		r.noteDropped(staged, droppedKeys)
		return r.count(staged, entry)
	case staged == r.staged:
		return err // The copy as a whole is refused.
	case refused:
		r.noteProtected(staged, *refusal)
	case errors.Is(err, protect.ErrExistingRepository):
		r.noteRepository(staged)
	default:
		return err
	}
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}

// count adds an entry that will land to the outcome.
func (r *review) count(staged string, entry fs.DirEntry) error {
	path := r.hostPath(staged)
	old, err := os.Lstat(path)
	exists := err == nil
	if exists && old.IsDir() != entry.IsDir() {
		return errdefs.New(api.CodeAlreadyExists,
			"%.300q exists, and only one of it and its replacement is a folder", path).
			WithHint("Copy to another path, or delete it first. Nothing was copied.")
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		r.outcome.Folders++
	case fs.ModeSymlink:
		r.outcome.Links++
	default:
		r.outcome.Files++
		r.outcome.Bytes += info.Size()
	}

	switch {
	case !exists && pathfold.Fold(filepath.Base(path)) == ".git":
		r.newGitFolders = append(r.newGitFolders, path)
	case !exists || entry.IsDir():
		// Nothing is replaced.
	case !sameContent(staged, path):
		r.outcome.Replaced = append(r.outcome.Replaced, path)
	case staged != r.staged && info.Mode().IsRegular() && sameModeAndTime(old, info):
		r.unchanged.Files++
		r.unchanged.Bytes += info.Size()
		return os.Remove(staged)
	}
	if !entry.IsDir() {
		r.outcome.Written = append(r.outcome.Written, path)
	}
	return nil
}

func sameModeAndTime(a, b fs.FileInfo) bool {
	return a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

func (r *review) noteDropped(staged string, keys []string) {
	if len(keys) == 0 {
		return
	}
	name := r.name(staged)
	r.outcome.Skip(name, "only these of its settings, which could run a program: "+strings.Join(keys, ", "))
	r.outcome.Protected = append(r.outcome.Protected, protect.Refusal{Path: name, Glob: pathfilter.Quote(name)})
}

// noteProtected reports a protected file, unless the host has the same content already, as
// after a copy in and out.
func (r *review) noteProtected(staged string, refusal protect.Refusal) {
	if r.differs(staged) {
		r.outcome.Skip(r.name(staged), "it is protected, as "+refusal.Reason)
		r.outcome.Protected = append(r.outcome.Protected, refusal)
	}
}

func (r *review) noteRepository(staged string) {
	name := r.name(staged)
	r.outcome.Skip(name, "the host has this Git folder already, and it was left as it is")
	if r.hasOtherCommits(staged) {
		r.outcome.Diverged = append(r.outcome.Diverged, name)
	}
}

// hasOtherCommits reports whether a staged Git folder has a reference at which the
// host's has never been.
func (r *review) hasOtherCommits(gitFolder string) bool {
	if r.differs(filepath.Join(gitFolder, "packed-refs")) || r.differs(filepath.Join(gitFolder, "reftable")) {
		return true
	}
	found := false
	visit := func(ref string, entry fs.DirEntry, err error) error {
		if err == nil && !found && entry.Type().IsRegular() {
			found = !r.hostHasBeenAt(gitFolder, ref)
		}
		return nil
	}
	for _, part := range []string{"HEAD", "refs"} {
		_ = filepath.WalkDir(filepath.Join(gitFolder, part), visit)
	}
	return found
}

// hostHasBeenAt reports whether the host's reference has the commit of a staged one, or had it
// according to its reflog. What cannot be read counts as another commit.
func (r *review) hostHasBeenAt(gitFolder, ref string) bool {
	const (
		maxRefSize = 4 << 10
		maxLogSize = 16 << 20
	)
	commit, _ := gitrepo.ReadFile(ref, maxRefSize)
	if bytes.HasPrefix(commit, []byte("ref: ")) || sameContent(ref, r.hostPath(ref)) {
		return true
	}
	reflogPath := filepath.Join(r.hostPath(gitFolder), "logs", ref[len(gitFolder):])
	reflog, _ := gitrepo.ReadFile(reflogPath, maxLogSize)
	return len(commit) > 0 && bytes.Contains(reflog, bytes.TrimSpace(commit))
}

// differs reports whether a staged file or tree has a file that the host has not.
func (r *review) differs(top string) bool {
	found := false
	_ = filepath.WalkDir(top, func(staged string, entry fs.DirEntry, err error) error {
		found = err == nil && !entry.IsDir() && !sameContent(staged, r.hostPath(staged))
		if found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// sameContent reports whether two files, or two links, hold the same. What cannot
// be read counts as different.
func sameContent(a, b string) bool {
	infoA, errA := os.Lstat(a)
	infoB, errB := os.Lstat(b)
	if errA != nil || errB != nil {
		return false
	}
	if infoA.Mode().Type() != infoB.Mode().Type() || infoA.Size() != infoB.Size() {
		return false
	}
	if infoA.Mode().Type() == fs.ModeSymlink {
		targetA, errA := os.Readlink(a)
		targetB, errB := os.Readlink(b)
		return errA == nil && errB == nil && targetA == targetB
	}
	return infoA.Mode().IsRegular() && sameBytes(a, b)
}

func sameBytes(a, b string) bool {
	fileA, err := os.Open(a)
	if err != nil {
		return false
	}
	defer fileA.Close()
	fileB, err := os.Open(b)
	if err != nil {
		return false
	}
	defer fileB.Close()
	return hostfs.SameContent(fileA, fileB)
}
