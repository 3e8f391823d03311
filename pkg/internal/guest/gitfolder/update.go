package gitfolder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// add takes the incoming objects and the host's branches. Each step leaves a sound repository.
func (in *installer) add() error {
	for _, step := range []func() error{
		func() error { return in.appendFile("config") },
		func() error { return in.appendFile("shallow") },
		func() error { return in.appendFile("info/sparse-checkout") },
		in.addPacks,
		in.setHostBranches,
		func() error { return in.takeFile(wire.GitObjectsNote) },
	} {
		err := step()
		if errors.Is(err, gitrepo.ErrLocked) {
			return errdefs.New(api.CodeWrongState, "in the guest, %w", err).
				WithHint("Try again when git has finished there. If none runs, delete that file's .lock.")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *installer) addPacks() error {
	dir := filepath.Join(in.repository.CommonDir, gitrepo.PackFolder)
	if err := in.user.Owner.MkdirAll(dir); err != nil {
		return err
	}
	// They move in the order of their names. Git passes over an index until its pack is there.
	return moveAll(in.incoming(gitrepo.PackFolder), dir)
}

func (in *installer) appendFile(name string) error {
	addition, err := os.ReadFile(in.incoming(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return in.rewrite(name, func() ([]byte, error) {
		content, err := os.ReadFile(filepath.Join(in.repository.CommonDir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		return append(content, addition...), nil
	})
}

// rewrite gives a shared file the content that produce makes while the file is locked.
func (in *installer) rewrite(name string, produce func() ([]byte, error)) error {
	lock, err := gitrepo.TakeLock(in.repository.CommonDir, name)
	if err != nil {
		return err
	}
	defer lock.Release()
	content, err := produce()
	if err != nil {
		return err
	}
	if err := lock.Commit(content); err != nil {
		return err
	}
	return in.own(in.repository.CommonDir, name)
}

func (in *installer) setHostBranches() error {
	branches, err := gitrepo.Repository{CommonDir: in.incoming("")}.PackedRefs()
	if err != nil {
		return err
	}
	return in.rewrite("packed-refs", func() ([]byte, error) {
		refs, err := in.repository.PackedRefs()
		if err != nil {
			return nil, err
		}
		refs = slices.DeleteFunc(refs, func(ref gitrepo.Ref) bool {
			return strings.HasPrefix(ref.Name, wire.GitHostBranches)
		})
		err = os.RemoveAll(filepath.Join(in.repository.CommonDir, wire.GitHostBranches))
		return gitrepo.EncodePackedRefs(append(refs, branches...)), err
	})
}

// takeFile makes a file of the work tree's own like the incoming one, which may be missing.
func (in *installer) takeFile(name string) error {
	path := filepath.Join(in.repository.GitDir, name)
	if !exists(in.incoming(name)) {
		return os.RemoveAll(path)
	}
	return os.Rename(in.incoming(name), path)
}

// follow moves HEAD and the index. It fails with gitrepo.ErrLocked or gitrepo.ErrMoved, and
// has then changed nothing, if git is at work or has been since the host looked.
func (in *installer) follow() error {
	follow := in.request.Follow
	indexLock, err := gitrepo.TakeLock(in.repository.GitDir, "index")
	if err != nil {
		return err
	}
	defer indexLock.Release()
	headLock, err := gitrepo.TakeLock(in.repository.GitDir, "HEAD")
	if err != nil {
		return err
	}
	defer headLock.Release()
	position, err := readPosition(in.repository, true)
	if err != nil {
		return err
	}
	if position != follow.From {
		return gitrepo.ErrMoved
	}

	head := gitrepo.Ref{Target: follow.To.Branch}
	head.ID, _ = gitobject.ParseID(follow.To.Commit)
	if err := in.moveBranch(head); err != nil {
		return err
	}
	if !in.request.KeepIndex {
		if err := in.takeIndex(indexLock); err != nil {
			return err
		}
	}
	if err := headLock.Commit(head.Encode()); err != nil {
		return err
	}
	if err := in.own(in.repository.GitDir, "HEAD"); err != nil {
		return err
	}
	for _, name := range slices.Concat(wire.GitPendingCommits, []string{wire.GitPendingMessage, wire.GitHeadNote}) {
		if err := in.takeFile(name); err != nil {
			return err
		}
	}
	return in.makeFolders()
}

func (in *installer) moveBranch(head gitrepo.Ref) error {
	from, _ := gitobject.ParseID(in.request.Follow.BranchCommit)
	if head.Target == "" || head.ID == from {
		return nil
	}
	if err := in.repository.UpdateRef(head.Target, from, head.ID); err != nil {
		return err
	}
	return in.own(in.repository.CommonDir, head.Target)
}

func (in *installer) takeIndex(lock *gitrepo.Lock) error {
	incoming := gitrepo.Repository{GitDir: in.incoming(""), CommonDir: in.repository.CommonDir}
	entries, err := incoming.IndexEntries()
	if err != nil {
		return err
	}
	in.stamp(entries)
	return in.commitIndex(lock, entries)
}
