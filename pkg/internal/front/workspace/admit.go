package workspace

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
)

// Skip is a change that an apply leaves out, and that stays in the diff.
type Skip struct {
	Path, Reason string
	// Glob is set if making it writable would let the change through.
	Glob string
}

const reasonLeftOut = "it is excluded or hidden"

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

func (w *Workspace) newAdmission(found map[string]file, writable []string) (a *admission, err error) {
	a = &admission{workspace: w, found: found, screen: w.newCredentialScreen()}
	a.guard, err = protect.New(w.Record.Host, writable)
	if err != nil {
		return nil, err
	}
	a.links, err = archive.NewLinkGuard(w.Record.Host)
	if err != nil {
		return nil, err
	}
	a.excludes, err = fileserver.Hides(w.excludeGlobs)
	return a, err
}

// admit returns the changes that may be written. The caller holds the folder's lock.
func (w *Workspace) admit(
	ctx context.Context, changes []change, found map[string]file, writable []string,
) ([]change, []Skip, error) {
	a, err := w.newAdmission(found, writable)
	if err != nil {
		return nil, nil, err
	}
	changes, err = a.keep(changes, a.judge)
	if err != nil {
		return nil, nil, err
	}
	refused, err := a.judgeArrivals(ctx, changes)
	if err != nil {
		return nil, nil, err
	}
	changes, err = a.keep(changes, func(c change) (Skip, error) { return refused.of(c.new), nil })
	return changes, a.skipped, err
}

// admitUndo is admit for an undo. That restores only what the host had, so it may write a
// protected file. But it touches none that has become private since.
func (w *Workspace) admitUndo(changes []change, found map[string]file) (admitted []change, _ []Skip, _ error) {
	a, err := w.newAdmission(found, nil)
	if err != nil {
		return nil, nil, err
	}
	changes, err = a.keep(changes, a.judgePrivacy)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range changes {
		if a.movesEditsToProtected(c) {
			admitted = append(admitted, c.halves()...)
		} else {
			admitted = append(admitted, c)
		}
	}
	slices.SortFunc(admitted, byNewPath)
	return admitted, a.skipped, nil
}

// movesEditsToProtected reports whether a rename would take a file's later edits, which may be
// a guest's, to a protected name.
func (a *admission) movesEditsToProtected(c change) bool {
	if !c.isRename() || a.found[c.old.Path].Version == c.old.Version {
		return false
	}
	needsChecks, verdict := a.guard.Write(filepath.Join(a.workspace.Record.Host, c.new.Path))
	return needsChecks || verdict != nil
}

// keep returns the changes for which judge gives no reason. A rename is kept whole or not at all.
func (a *admission) keep(changes []change, judge func(change) (Skip, error)) (_ []change, err error) {
	isSkipped := map[string]bool{}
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
		if skip.Reason != "" {
			skip.Path = c.new.Path
			a.skipped = append(a.skipped, skip)
			isSkipped[skip.Path] = true
		}
	}
	if len(isSkipped) == 0 {
		return changes, nil // A copy of very many would take much memory.
	}
	return slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return isSkipped[c.new.Path] }), nil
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

// judgePrivacy refuses a change to what the guest is not given.
func (a *admission) judgePrivacy(c change) (Skip, error) {
	name, found := c.new.Path, a.found[c.new.Path]
	isNew := c.old.Kind == manifest.Absent
	if a.workspace.isLeftOut(name) {
		return Skip{Reason: reasonLeftOut}, nil
	}
	if found.Version != c.old.Version {
		isCredential, err := a.screen.has(found.Entry, isNew)
		if err != nil || isCredential {
			return Skip{Reason: "the host has a credential file there"}, err
		}
	}
	// Without that link, the file would pass for an ordinary one, and the next sync would send it.
	leadsToAlias, err := a.screen.leadsToAlias(found.Entry)
	if err != nil || leadsToAlias {
		return Skip{Reason: "the host's link there leads to a credential file"}, err
	}
	return Skip{}, nil
}

// judge looks at one change by itself.
func (a *admission) judge(c change) (Skip, error) {
	name, found := c.new.Path, a.found[c.new.Path]
	if c.old.Kind == manifest.Absent && a.excludes(name) {
		return Skip{Reason: reasonLeftOut}, nil
	}
	if slices.ContainsFunc(strings.Split(name, "/"), protect.IsGitName) {
		return Skip{Reason: "some file systems take its name for .git"}, nil
	}
	if skip, err := a.judgePrivacy(c); err != nil || skip.Reason != "" {
		return skip, err
	}
	if c.new.Kind == manifest.Link {
		target, err := c.new.bytes()
		if err != nil || !a.links.Allows(name, string(target)) {
			return Skip{Reason: "it is a link that could lead out of the folder"}, err
		}
		if slices.ContainsFunc(strings.Split(string(target), "/"), protect.IsGitName) {
			return Skip{Reason: "it is a link into a Git folder"}, nil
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
