package workspace

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
)

// refusals has the files and folders that may not arrive, by their folded paths. A disk that
// ignores letter case lists only one of the spellings that a guest has used.
type refusals map[string]Skip

func (r refusals) add(name string, skip Skip) { r[pathfold.Fold(name)] = skip }

// of returns the refusal of a file or of a folder above it, if there is one.
func (r refusals) of(f file) Skip {
	if len(r) == 0 || f.Kind == manifest.Absent {
		return Skip{}
	}
	for name := f.Path; name != "."; name = path.Dir(name) {
		if skip, isRefused := r[pathfold.Fold(name)]; isRefused {
			return skip
		}
	}
	return Skip{}
}

// judgeArrivals returns the protected ones among the new files and their folders. They are
// judged together, as a tree, since harmless files can add up to a repository with a hook.
func (a *admission) judgeArrivals(ctx context.Context, changes []change) (refusals, error) {
	staged, err := os.MkdirTemp(a.workspace.stage.Dir, "arrivals")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(staged)
	refused, err := stageArrivals(ctx, staged, changes)
	if err != nil {
		return nil, err
	}

	host := a.workspace.Record.Host
	judge := a.guard.Copy(staged, host)
	err = filepath.WalkDir(staged, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == staged {
			return err
		}
		name := path[len(staged)+1:]
		droppedKeys, verdict := judge.Admit(filepath.Join(host, name))
		if len(droppedKeys) > 0 {
			verdict = &protect.Refusal{Reason: "Git settings that could run a program", Glob: pathfilter.Quote(name)}
		}
		skip, err := skipFor(verdict)
		if err != nil || skip.Reason == "" {
			return err
		}
		refused.add(name, skip)
		if err := os.RemoveAll(path); err != nil || !entry.IsDir() {
			return err
		}
		return fs.SkipDir
	})
	return refused, err
}

// stageArrivals writes the new files to dir. It refuses those whose place is taken there, since
// what they replaced would never be judged.
func stageArrivals(ctx context.Context, dir string, changes []change) (refusals, error) {
	tree, err := worktree.Open(dir, nil)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	refused := refusals{}
	for _, c := range changes {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		if c.new.Kind == manifest.Absent {
			continue
		}
		var isTaken bool
		err := tree.Look(c.new.Path, func(entry manifest.Entry, _ io.Reader) error {
			isTaken = entry.Kind != manifest.Absent
			return nil
		})
		if err != nil {
			return nil, err
		}
		if isTaken {
			refused.add(c.new.Path, Skip{Reason: "the host cannot tell its name from that of another new file"})
			continue
		}
		content, err := c.new.open()
		if err != nil {
			return nil, err
		}
		if _, err := tree.Put(c.new.Entry, content); err != nil {
			return nil, err
		}
	}
	return refused, nil
}
