package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
)

// Skip is a change that an apply leaves out, and that stays in the diff.
type Skip struct {
	Path, Reason string
	// Glob is set if making it writable would let the change through.
	Glob string
}

// admission decides which of a guest's changes may be written to the host's folder.
type admission struct {
	workspace *Workspace
	found     map[string]file
	guard     *protect.Guard
	links     *archive.LinkGuard
	screen    *credentialScreen
	// excludes is the workspace's exclude in any letter case, as a host may read a new name.
	excludes func(path string) bool
	skipped  []Skip
}

// admit returns the changes that may be written. The caller holds the folder's lock.
func (w *Workspace) admit(changes []change, found map[string]file, writable []string) ([]change, []Skip, error) {
	a := &admission{workspace: w, found: found, screen: w.newCredentialScreen()}
	var err error
	a.guard, err = protect.New(w.Record.Host, writable)
	if err != nil {
		return nil, nil, err
	}
	a.links, err = archive.NewLinkGuard(w.Record.Host)
	if err != nil {
		return nil, nil, err
	}
	a.excludes, err = fileserver.Hides(w.Record.Exclude)
	if err != nil {
		return nil, nil, err
	}

	changes, err = a.keep(changes, a.judge)
	if err != nil {
		return nil, nil, err
	}
	refused, err := a.judgeArrivals(changes)
	if err != nil {
		return nil, nil, err
	}
	changes, err = a.keep(changes, func(c change) (Skip, error) {
		for name := c.new.Path; name != "." && c.new.Kind != manifest.Absent; name = path.Dir(name) {
			if skip, isRefused := refused[name]; isRefused {
				return skip, nil
			}
		}
		return Skip{}, nil
	})
	return changes, a.skipped, err
}

// keep returns the changes for which judge gives no reason. A rename is kept whole or not at all.
func (a *admission) keep(changes []change, judge func(change) (Skip, error)) (kept []change, err error) {
	for _, c := range changes {
		var skip Skip
		for _, half := range c.halves() {
			if skip.Reason != "" || a.isSettled(half) {
				continue
			}
			skip, err = judge(half)
			if err != nil {
				return nil, err
			}
		}
		if skip.Reason == "" {
			kept = append(kept, c)
			continue
		}
		skip.Path = c.new.Path
		a.skipped = append(a.skipped, skip)
	}
	return kept, nil
}

// isSettled reports whether the host has a change already, and so nothing will be written.
// That says nothing of a file that the guest was never given, since the answer would tell it
// whether it has guessed the content.
func (a *admission) isSettled(c change) bool {
	found := a.found[c.new.Path]
	if found.Version != c.new.Version {
		return false
	}
	isCredential, err := a.screen.has(found.Entry, false)
	return err == nil && !isCredential && !a.workspace.isLeftOut(found.Path)
}

// judge looks at one change by itself.
func (a *admission) judge(c change) (Skip, error) {
	name, found := c.new.Path, a.found[c.new.Path]
	isNew := c.old.Kind == manifest.Absent
	if a.workspace.isLeftOut(name) || (isNew && a.excludes(name)) {
		return Skip{Reason: "it is excluded or hidden"}, nil
	}
	if slices.ContainsFunc(strings.Split(name, "/"), protect.IsGitName) {
		return Skip{Reason: "some file systems take its name for .git"}, nil
	}
	if found.Version != c.old.Version {
		isCredential, err := a.screen.has(found.Entry, isNew)
		if err != nil || isCredential {
			return Skip{Reason: "the host has a credential file there"}, err
		}
	}
	if c.new.Kind == manifest.Link {
		target, err := c.new.bytes()
		if err != nil || !a.links.Allows(name, string(target)) {
			return Skip{Reason: "it is a link that could lead out of the folder"}, err
		}
	}
	if c.new.Kind == manifest.Absent && found.Kind.HasContent() {
		onlyAsk := func() error { return nil }
		return skipFor(a.guard.Remove(filepath.Join(a.workspace.Record.Host, name), onlyAsk))
	}
	return Skip{}, nil
}

// skipFor turns a verdict of package protect into a Skip.
func skipFor(verdict error) (Skip, error) {
	if refusal, isRefused := errors.AsType[*protect.Refusal](verdict); isRefused {
		return Skip{Reason: "it is protected, as " + refusal.Reason, Glob: refusal.Glob}, nil
	}
	if errors.Is(verdict, protect.ErrExistingRepository) {
		return Skip{Reason: "it is in a Git folder that the host has"}, nil
	}
	return Skip{}, verdict
}

// judgeArrivals returns the protected ones among the new files and their folders. They are
// judged together, as a tree, since harmless files can add up to a repository with a hook.
func (a *admission) judgeArrivals(changes []change) (map[string]Skip, error) {
	staged, err := os.MkdirTemp(a.workspace.stage.Dir, "arrivals")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(staged)
	if err := a.stageArrivals(staged, changes); err != nil {
		return nil, err
	}

	host := a.workspace.Record.Host
	judge := a.guard.Copy(staged, host)
	refused := map[string]Skip{}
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
		refused[name] = skip
		if err := os.RemoveAll(path); err != nil || !entry.IsDir() {
			return err
		}
		return fs.SkipDir
	})
	return refused, err
}

func (a *admission) stageArrivals(dir string, changes []change) error {
	tree, err := worktree.Open(dir, nil)
	if err != nil {
		return err
	}
	defer tree.Close()
	for _, c := range changes {
		if c.new.Kind == manifest.Absent {
			continue
		}
		content, err := c.new.open()
		if err != nil {
			return err
		}
		if _, err := tree.Put(c.new.Entry, content); err != nil {
			return err
		}
	}
	return nil
}
