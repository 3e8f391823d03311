package workspace

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

var gitModes = map[manifest.Kind]uint32{
	manifest.Regular:    patch.ModeFile,
	manifest.Executable: patch.ModeExecutable,
	manifest.Link:       patch.ModeLink,
}

func (f file) side() patch.Side {
	open := func() (io.ReadCloser, error) {
		content, err := f.open()
		return io.NopCloser(content), err
	}
	return patch.Side{Path: f.Path, Mode: gitModes[f.Kind], Size: f.Size, Open: open}
}

func (f file) candidate() patch.Candidate {
	return patch.Candidate{Side: f.side(), ContentID: string(f.Hash[:])}
}

func (c change) patch() patch.File {
	return patch.File{
		Old:         c.old.side(),
		New:         c.new.side(),
		SameContent: c.old.Hash == c.new.Hash,
		Similarity:  c.similarity,
	}
}

// Patch returns the i-th file, for package patch to write.
func (c Changes) Patch(i int) patch.File { return c.list[i].patch() }

// Describe returns a row for each file, and their totals.
func (c Changes) Describe() ([]api.FileChange, api.DiffSummary, error) {
	rows := make([]api.FileChange, len(c.list))
	var summary api.DiffSummary
	for i, one := range c.list {
		stat, err := patch.Count(one.patch())
		if err != nil {
			return nil, summary, err
		}
		rows[i] = one.describe(stat)
		summary.Count(rows[i])
	}
	return rows, summary, nil
}

func (c change) describe(stat patch.Stat) api.FileChange {
	row := api.FileChange{
		Path:       c.new.Path,
		Change:     api.Modified,
		Bytes:      c.new.Size,
		Binary:     stat.Binary,
		Insertions: stat.Insertions,
		Deletions:  stat.Deletions,
	}
	last := c.new
	switch {
	case c.isRename():
		row.Change = api.Renamed
		row.OldPath = c.old.Path
	case c.old.Kind == manifest.Absent:
		row.Change = api.Added
	case c.new.Kind == manifest.Absent:
		row.Change = api.Deleted
		last = c.old
	}
	if last.Kind == manifest.Link {
		row.Type = api.KindLink
	}
	if c.new.Kind.IsFile() && c.new.Kind != c.old.Kind {
		row.Mode = c.new.permissions()
		if c.old.Kind.IsFile() {
			row.OldMode = c.old.permissions()
		}
	}
	return row
}

// permissions are those that Git gives a file of the kind.
func (f file) permissions() string { return fmt.Sprintf("%o", gitModes[f.Kind]&0o777) }

// ChangesOf returns the changes of a patch without renames, so that they can be kept for a reviewer.
func (w *Workspace) ChangesOf(files []patch.File) (Changes, error) {
	changes := make([]change, len(files))
	for i, f := range files {
		var err error
		changes[i].old, err = w.readSide(f.Old)
		if err != nil {
			return Changes{}, err
		}
		changes[i].new, err = w.readSide(f.New)
		if err != nil {
			return Changes{}, err
		}
	}
	slices.SortFunc(changes, byNewPath)
	return selected(changes, nil)
}

func (w *Workspace) readSide(side patch.Side) (file, error) {
	entry := manifest.Entry{Path: side.Path, Version: manifest.Version{Size: side.Size}}
	for kind, mode := range gitModes {
		if mode == side.Mode {
			entry.Kind = kind
		}
	}
	if side.Size == 0 {
		return w.scratch.add(entry, strings.NewReader(""))
	}
	content, err := side.Open()
	if err != nil {
		return file{}, err
	}
	defer content.Close()
	return w.scratch.add(entry, content)
}
