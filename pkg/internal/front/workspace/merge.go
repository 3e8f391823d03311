package workspace

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/merge"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// sides names the two sides of a merge in messages. Ours receives, and theirs made the changes.
type sides struct {
	ours, theirs string
	// advice is the hint for a conflict.
	advice string
}

// merger works out what some changes do to the side that receives them.
type merger struct {
	sides
	scratch *pack
	// found is what ours has at each path of the changes.
	found map[string]file
	// force settles conflicts for theirs.
	force bool

	// steps lead from what was found to the result. They have no renames.
	steps []change
	// merged are the files that got the edits of both sides, and overruled those in which force
	// has dropped some of ours.
	merged, overruled []string
	conflicts         []conflict
}

type conflict struct{ path, reason string }

// plan fills in the steps, or fails with every conflict. The outcome has the changes that ours lacked.
func (m *merger) plan(changes []change) (Outcome, error) {
	m.forgetOtherSpellings(changes)
	m.steps = make([]change, 0, len(changes))
	effective := make([]change, 0, len(changes))
	for _, c := range changes {
		before := len(m.steps)
		if err := m.planChange(c); err != nil {
			return Outcome{}, err
		}
		if len(m.steps) > before {
			effective = append(effective, c)
		}
	}
	slices.SortFunc(m.steps, byNewPath)
	m.checkWays()
	if len(m.conflicts) > 0 {
		return Outcome{}, m.conflictError()
	}
	return Outcome{
		Changes:   Changes{list: effective},
		Written:   pathsOf(m.steps),
		Merged:    m.merged,
		Overruled: m.overruled,
	}, nil
}

// forgetOtherSpellings is for a side that ignores letter case. There a new name can lead to a
// file that the same changes take away, which leaves the name free.
func (m *merger) forgetOtherSpellings(changes []change) {
	leaving := map[string]uint64{}
	for _, c := range changes {
		ours := m.ourFile(c.old.Path)
		if ours.Kind != manifest.Absent && (c.isRename() || c.new.Kind == manifest.Absent) {
			leaving[pathfold.Fold(ours.Path)] = ours.Stamp.Inode
		}
	}
	for _, c := range changes {
		if !c.isRename() && c.old.Kind != manifest.Absent {
			continue
		}
		inode, isLeaving := leaving[pathfold.Fold(c.new.Path)]
		if isLeaving && m.found[c.new.Path].Stamp.Inode == inode && m.found[c.new.Path].Kind.HasContent() {
			m.found[c.new.Path] = absent(c.new.Path)
		}
	}
}

func (m *merger) planChange(c change) error {
	if c.isRename() {
		return m.planRename(c)
	}
	return m.planPath(c.old, c.new)
}

// planPath merges the two versions of one path.
func (m *merger) planPath(base, theirs file) error {
	ours := m.ourFile(theirs.Path)
	result, err := m.resolve(base, ours, theirs)
	m.addStep(ours, result)
	return err
}

func (m *merger) planRename(c change) error {
	source, target := m.ourFile(c.old.Path), m.ourFile(c.new.Path)
	hasSource, hasTarget := source.Kind != manifest.Absent, target.Kind != manifest.Absent
	// A link that ours has changed does not move, since nobody has checked where it would lead then.
	mayMove := source.Kind.IsFile() || source.Version == c.old.Version
	switch {
	case !hasSource && hasTarget:
		// Ours has made the same move.
		return m.planPath(c.old, c.new)
	case !hasSource:
		const format = "%s renamed it from %s, which %s no longer has"
		reason := fmt.Sprintf(format, m.theirs, escape.Name(source.Path), m.ours)
		if m.overrule(target.Path, reason) {
			m.addStep(target, c.new)
		}
		return nil
	case !hasTarget && mayMove:
		// Our edits to the file go with it.
		result, err := m.resolve(c.old, source.at(target.Path), c.new)
		m.addStep(source, absent(source.Path))
		m.addStep(target, result)
		return err
	}
	for _, half := range c.halves() {
		if err := m.planPath(half.old, half.new); err != nil {
			return err
		}
	}
	return nil
}

// overrule notes a conflict, and reports whether force settles it.
func (m *merger) overrule(path, reason string) bool {
	if m.force {
		m.overruled = append(m.overruled, path)
	} else {
		m.conflicts = append(m.conflicts, conflict{path: path, reason: reason})
	}
	return m.force
}

// ourFile is found without what only stands in the way, which checkWays deals with.
func (m *merger) ourFile(path string) file {
	if found := m.found[path]; found.Kind.HasContent() {
		return found
	}
	return absent(path)
}

func (m *merger) addStep(ours, result file) {
	if ours.Version != result.Version {
		m.steps = append(m.steps, change{old: ours, new: result})
	}
}

// resolve returns what a path is to have. After a conflict that is what it has now.
func (m *merger) resolve(base, ours, theirs file) (file, error) {
	result, reason, err := m.resolveContent(base, ours, theirs)
	if err != nil {
		return ours, err
	}
	if reason != "" && !m.overrule(ours.Path, reason) {
		return ours, nil
	}

	// The executable bit is merged apart from the content.
	if ours.Kind.IsFile() && theirs.Kind.IsFile() {
		result.Kind = theirs.Kind
		if theirs.Kind == base.Kind {
			result.Kind = ours.Kind
		}
	}
	// Our file keeps its permissions. Only an undo brings any of its own, which are the earlier ones.
	result.Perm = cmp.Or(theirs.Perm, ours.Perm)
	if ours.Kind == result.Kind {
		result.Perm = ours.Perm
	}
	return result, nil
}

// resolveContent returns a reason if the sides conflict, beside the result that favours theirs.
func (m *merger) resolveContent(base, ours, theirs file) (result file, reason string, err error) {
	areFiles := ours.Kind.IsFile() && theirs.Kind.IsFile()
	switch {
	case ours.Version == base.Version, ours.Version == theirs.Version, areFiles && ours.Hash == theirs.Hash:
		return theirs, "", nil
	case theirs.Version == base.Version:
		return ours, "", nil
	case base.Kind == manifest.Absent:
		return theirs, "both added it, with different contents", nil
	case ours.Kind == manifest.Absent:
		return theirs, fmt.Sprintf("%s changed it, and %s deleted it", m.theirs, m.ours), nil
	case theirs.Kind == manifest.Absent:
		return theirs, fmt.Sprintf("%s deleted it, and %s changed it", m.theirs, m.ours), nil
	case !areFiles || !base.Kind.IsFile():
		return theirs, "both changed it, and it is or was a link", nil
	case ours.Hash == base.Hash:
		return theirs, "", nil
	case theirs.Hash == base.Hash:
		return ours, "", nil
	}
	return m.mergeLines(base, ours, theirs)
}

func (m *merger) mergeLines(base, ours, theirs file) (result file, reason string, err error) {
	const notText = "both changed it, and it is binary or too large to merge"
	texts := make([][]byte, 3)
	for i, f := range []file{base, ours, theirs} {
		if f.Size > merge.MaxSize {
			return theirs, notText, nil
		}
		texts[i], err = f.bytes()
		if err != nil {
			return ours, "", err
		}
	}
	decoded, encoding, isUTF16 := textfile.DecodeUTF16(texts...)
	if isUTF16 {
		texts = decoded
	}
	if slices.ContainsFunc(texts, func(text []byte) bool { return !merge.CanMerge(text) }) {
		return theirs, notText, nil
	}

	text, conflicts := merge.Text(texts[0], texts[1], texts[2])
	if len(conflicts) > 0 {
		reason = fmt.Sprintf("both changed it at line %d of %s's file", conflicts[0].Ours.Start+1, m.ours)
		if len(conflicts) > 1 {
			reason += fmt.Sprintf(", and in %d more places", len(conflicts)-1)
		}
		text = merge.Favouring(texts[0], texts[1], texts[2])
	}
	if isUTF16 {
		text = encoding.Encode(text)
	}
	entry := manifest.Entry{Path: ours.Path, Version: manifest.Version{Kind: ours.Kind, Size: int64(len(text))}}
	result, err = m.scratch.add(entry, bytes.NewReader(text))
	if reason == "" && result.Hash != ours.Hash {
		m.merged = append(m.merged, ours.Path)
	}
	return result, reason, err
}

// checkWays finds the new files that something else stands in the way of. force does not
// settle those, since it would delete what the changes never named.
func (m *merger) checkWays() {
	deleted := map[string]bool{}
	holdsDeleted := manifest.Folders{}
	for _, step := range m.steps {
		if step.new.Kind != manifest.Absent {
			continue
		}
		deleted[step.new.Path] = true
		holdsDeleted.AddAbove(step.new.Path)
	}
	isBelowDeleted := func(name string) bool {
		for name != "." && !deleted[name] {
			name = path.Dir(name)
		}
		return name != "."
	}

	for _, step := range m.steps {
		name := step.new.Path
		var obstacle string
		switch kind := m.found[name].Kind; {
		case kind == manifest.Folder && !holdsDeleted[name]:
			obstacle = "a folder there"
		case kind == manifest.Special:
			obstacle = "a device, a pipe or a socket there"
		case kind == manifest.Blocked && !isBelowDeleted(name):
			obstacle = "a link or a file in the place of its folder"
		default:
			continue
		}
		reason := fmt.Sprintf("%s has %s, which has to be moved by hand", m.ours, obstacle)
		m.conflicts = append(m.conflicts, conflict{path: name, reason: reason})
	}
}

func (m *merger) conflictError() error {
	const mostNamed = 200
	var lines []string
	for _, c := range m.conflicts[:min(len(m.conflicts), mostNamed)] {
		lines = append(lines, fmt.Sprintf("%s: %s", escape.Name(c.path), c.reason))
	}
	if more := len(m.conflicts) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return errdefs.New(api.CodeConflict, "nothing was changed, because %s and %s conflict in these files:\n%s",
		m.ours, m.theirs, strings.Join(lines, "\n")).
		WithHint("%s", m.advice)
}

// Outcome is what an apply, an undo or a sync did, or in a dry run would do.
type Outcome struct {
	// Changes are those that had an effect.
	Changes
	// Written are the paths that they make, change or delete.
	Written []string
	// Merged are the files that got the edits of both sides. Overruled are those in which
	// force has dropped edits of the side that received the changes.
	Merged, Overruled []string
	// Skipped are the changes that may not be written.
	Skipped []Skip
	// UndoID names the item of the trash that has what was overwritten.
	UndoID string
}
