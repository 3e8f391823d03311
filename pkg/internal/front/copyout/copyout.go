// Package copyout puts a guest's files on the host, without letting the guest plant a file
// that the host would run, and without losing any of the host's. Protected files are left out,
// a Git folder that exists is left as it is, and each file that is replaced goes to the trash.
package copyout

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Options say where and how a copy lands.
type Options struct {
	Home   store.Home
	Target archive.Target
	// Writable has globs of the protected files that it may write all the same.
	Writable []string
	DryRun   bool
	// BeforeGitFolder, when set, is called with the path of each new .git before it lands.
	BeforeGitFolder func(path string) error
}

// Outcome is what a copy did, or in a dry run would do.
type Outcome struct {
	// Landing is the path of the copy.
	Landing string
	archive.Report
	// Written are the host files and links that it writes.
	Written []string
	// Replaced are the host files whose content changed.
	Replaced []string
	// Trash is the item that has them as they were. It has no ID if there is none.
	Trash store.Item
	// Protected are the files that were left out, or whose settings were cut.
	Protected []protect.Refusal
	// Diverged are the Git folders that were left as they are, although the guest's
	// have other commits. They are relative to the copy.
	Diverged []string
}

// Land puts a staged copy in its place. It deletes from the stage what must not land.
// After an error the outcome still says what was replaced.
func Land(ctx context.Context, staged archive.Staged, options Options) (outcome Outcome, err error) {
	info, err := os.Lstat(staged.Path)
	if err != nil {
		return outcome, err
	}
	outcome.Landing, err = options.Target.Landing(info.IsDir())
	if err != nil {
		return outcome, err
	}
	top := outcome.Landing
	if !info.IsDir() {
		top = filepath.Dir(top)
	}
	guard, err := protect.New(top, options.Writable)
	if err != nil {
		return outcome, err
	}
	lock, err := protect.TakeLock(ctx, options.Home.LockDir(), top)
	if err != nil {
		return outcome, err
	}
	defer lock.Close()

	r := &review{
		judge:   guard.Copy(staged.Path, outcome.Landing),
		staged:  staged.Path,
		outcome: &outcome,
	}
	if err := filepath.WalkDir(staged.Path, r.visit); err != nil {
		return outcome, explain(err)
	}
	if err := makeParents(guard, outcome.Landing, options.DryRun); err != nil {
		return outcome, explain(err)
	}
	if options.DryRun {
		return outcome, nil
	}
	if options.BeforeGitFolder != nil {
		for _, path := range r.newGitFolders {
			if err := options.BeforeGitFolder(path); err != nil {
				return outcome, err
			}
		}
	}
	err = r.write(ctx, staged, options, top)
	return outcome, err
}

// write lands what the review has left, and corrects the outcome to what happened.
func (r *review) write(ctx context.Context, staged archive.Staged, options Options, top string) error {
	outcome := r.outcome
	outcome.Replaced = nil
	keeper := options.Home.KeepFiles(top)
	target := options.Target
	if info, err := os.Lstat(outcome.Landing); err == nil && info.IsDir() {
		// The folder is opened directly, since its parent need not be readable.
		target.Path = outcome.Landing
		target.Name = ""
	} else {
		target.Path = filepath.Dir(outcome.Landing)
		target.Name = filepath.Base(outcome.Landing)
	}
	// The files are compared again here, since a person may be editing them right now.
	target.BeforeReplace = func(path string) error {
		if sameContent(staged.Path+path[len(outcome.Landing):], path) {
			return nil
		}
		if err := keeper.Keep(path); err != nil {
			return err
		}
		outcome.Replaced = append(outcome.Replaced, path)
		return nil
	}
	_, landed, err := staged.Land(ctx, target)
	landed.AddSkipped(outcome.Report)
	landed.Files += r.unchanged.Files
	landed.Bytes += r.unchanged.Bytes
	outcome.Report = landed
	outcome.Trash = keeper.Item
	return err
}

// makeParents makes the missing folders above a path. Even an empty folder can be
// what turns its parent into a repository.
func makeParents(guard *protect.Guard, path string, dryRun bool) error {
	var missing []string
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	for _, dir := range slices.Backward(missing) {
		err := guard.Create(dir, protect.Entry{Type: fs.ModeDir}, func() error {
			if dryRun {
				return nil
			}
			return os.Mkdir(dir, 0o755)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// explain adds a hint to an error that refuses the copy as a whole.
func explain(err error) error {
	if refusal, ok := errors.AsType[*protect.Refusal](err); ok {
		return errdefs.New(api.CodeDenied, "%w", refusal).
			WithHint("Copy to another path, or allow it with %s.", protect.WritableFlags(refusal.Glob))
	}
	if errors.Is(err, protect.ErrExistingRepository) {
		return errdefs.New(api.CodeDenied,
			"the target is, or lies in, a Git folder that exists, and a copy leaves those as they are").
			WithHint("Copy the guest's to a new folder and `git fetch` from that, "+
				"or allow it with %s.", protect.WritableFlags(".git"))
	}
	return err
}
