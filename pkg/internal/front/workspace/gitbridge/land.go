package gitbridge

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Land writes the objects and then the branch. It touches no working file, index or HEAD. If
// it is cut short, the repository has at most some objects that nothing names. TempDir must
// still exist.
func (b *Branch) Land(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A person may have taken long to approve.
	current, err := b.checkName()
	if err != nil {
		return err
	}
	if current != b.previous {
		return branchExists(b.Name, "has changed meanwhile")
	}
	if err := b.landPack(); err != nil {
		return err
	}
	err = b.repository.UpdateRef(gitrepo.BranchPrefix+b.Name, b.previous, b.head)
	switch {
	case errors.Is(err, gitrepo.ErrMoved):
		return branchExists(b.Name, "has changed meanwhile")
	case errors.Is(err, gitrepo.ErrLocked):
		return errdefs.New(api.CodeConflict, "%w", err).
			WithHint("Try again when git has finished. If none runs, delete that file's .lock.")
	}
	return err
}

func (b *Branch) landPack() error {
	if b.pack == "" {
		return nil
	}
	root, err := os.OpenRoot(b.GitDir)
	if err != nil {
		return err
	}
	defer root.Close()
	const folder = gitrepo.PackFolder
	if err := root.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	// Git finds a pack by its index, so that comes last.
	for _, name := range []string{b.pack + ".pack", b.pack + ".idx"} {
		if err := copyIfAbsent(filepath.Join(b.dir, name), root, path.Join(folder, name)); err != nil {
			return err
		}
	}
	return hostfs.Sync(filepath.Join(b.GitDir, folder))
}

func copyIfAbsent(source string, root *os.Root, name string) error {
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	// `git gc` deletes a file of such a name if it is left behind.
	temporary := path.Join(path.Dir(name), "tmp_pack_"+rand.Text())
	out, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer func() { _ = root.Remove(temporary) }()
	_, err = io.Copy(out, in)
	if err := errors.Join(err, out.Sync(), out.Close()); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}

func checkBranchName(name string) error {
	isSpecial := name == "HEAD" || name == "@" || strings.HasPrefix(name, "-")
	// Git would take refs/heads/refs/heads/x, and then be unsure what refs/heads/x means.
	if isSpecial || strings.HasPrefix(name, "refs/") || !gitrepo.IsRefName(gitrepo.BranchPrefix+name) {
		return errdefs.New(api.CodeInvalidArgument, "%.200q is not a valid name for a branch", name).
			WithHint("Give a short name such as fix/login, without spaces, .. or any of ~^:?*[\\.")
	}
	return nil
}

// checkName refuses a branch that may not be made or moved. It returns where the branch is now.
func (b *Branch) checkName() (current gitobject.ID, err error) {
	name := gitrepo.BranchPrefix + b.Name
	branches, err := b.repository.Refs(gitrepo.BranchPrefix)
	if err != nil {
		return current, unusableHost(b.repository.place, err)
	}
	// Refs are files, so one cannot be inside another, or differ only in case on a Mac.
	folded := pathfold.Fold(name) + "/"
	for _, branch := range branches {
		other := pathfold.Fold(branch.Name) + "/"
		switch {
		case branch.Name == name && branch.Target != "":
			return current, branchExists(b.Name, "stands for another branch")
		case branch.Name == name:
			current = branch.ID
		case strings.HasPrefix(other, folded) || strings.HasPrefix(folded, other):
			existing := strings.TrimPrefix(branch.Name, gitrepo.BranchPrefix)
			return current, branchExists(existing, "is in the way of that name")
		}
	}
	isSame := func(other string) bool { return pathfold.Fold(other)+"/" == folded }
	if slices.ContainsFunc(b.repository.branchesInUse(), isSame) {
		return current, branchExists(b.Name, "is checked out")
	}
	if current.IsZero() {
		return current, b.checkUnambiguous()
	}
	return current, nil
}

// checkUnambiguous refuses a name that means another ref by now. With a branch origin/main, say,
// the person's next `git merge origin/main` would take the guest's commits.
func (b *Branch) checkUnambiguous() error {
	refs, err := b.repository.Refs("refs/tags/", "refs/remotes/")
	if err != nil {
		return unusableHost(b.repository.place, err)
	}
	meanings := map[string]bool{}
	for _, form := range []string{"refs/tags/%s", "refs/remotes/%s", "refs/remotes/%s/HEAD"} {
		meanings[pathfold.Fold(fmt.Sprintf(form, b.Name))] = true
	}
	for _, ref := range refs {
		if meanings[pathfold.Fold(ref.Name)] {
			return branchExists(b.Name, fmt.Sprintf("would be mistaken for %.200q", ref.Name))
		}
	}
	return nil
}

func branchExists(name, reason string) error {
	return errdefs.New(api.CodeAlreadyExists, "the host's branch %.200q %s", name, reason).
		WithHint("Give another name for the branch.")
}

// branchesInUse returns the full names of the branches that some work tree has checked out,
// or will return to after a rebase or a bisection.
func (r *hostRepository) branchesInUse() (names []string) {
	gitDirs := []string{r.GitDir}
	if !r.OwnConfig().Bool("core.bare") {
		gitDirs = append(gitDirs, r.CommonDir)
	}
	linked, _ := os.ReadDir(filepath.Join(r.CommonDir, "worktrees"))
	for _, entry := range linked {
		gitDirs = append(gitDirs, filepath.Join(r.CommonDir, "worktrees", entry.Name()))
	}
	for _, dir := range gitDirs {
		for _, file := range []string{"HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"} {
			text := strings.TrimPrefix(string(r.readOptional(filepath.Join(dir, file))), "ref:")
			name := strings.TrimPrefix(strings.TrimSpace(text), gitrepo.BranchPrefix)
			names = append(names, gitrepo.BranchPrefix+name)
		}
	}
	return names
}
