// Package treediff finds what differs between two states of one file system. It follows no link.
package treediff

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

const (
	// MaxChanges is the most that one comparison reports.
	MaxChanges = 1_000_000
	// MaxPathLength is that of the longest names, nested as deep as a comparison goes.
	MaxPathLength = 256 * pathfilter.MaxDepth
)

// Change is what happened to one file, folder or link. It travels from the guest, so fields
// are only ever appended.
type Change struct {
	// Path and OldPath are absolute, with the top of the tree as /.
	Path    string
	Kind    api.ChangeKind
	OldPath string
	// Mode and OldMode include the type. Each is zero for a side that has no such entry.
	Mode, OldMode fs.FileMode
	// Size is that of a regular file that still exists.
	Size int64
	// Owner and OldOwner are zero for a side that has no such entry.
	Owner, OldOwner Owner
}

// Owner is the user and the group of a file.
type Owner struct{ UID, GID uint32 }

func (o Owner) String() string { return fmt.Sprintf("%d:%d", o.UID, o.GID) }

// Options say what to compare. Their paths are absolute and clean.
type Options struct {
	// Only limits the comparison to these paths and what is below them, unless it is empty.
	Only []string
	// Skip has paths that are left out, with what is below them.
	Skip []string
	// ReadAll also reads the files whose inode has not changed. It is for a file system that
	// lost power, which may have written a file's data and not its times.
	ReadAll bool
}

// Compare returns the changes that lead from before to after, in order of path. Another time
// alone is no change.
func Compare(ctx context.Context, before, after *os.Root, options Options) ([]Change, error) {
	c := &comparison{Options: options, deleted: map[fileKey]int{}, added: map[fileKey]int{}}
	if err := c.compareEntry(ctx, before, after, ".", "/"); err != nil {
		return nil, err
	}
	if err := c.findRenames(ctx, before, after); err != nil {
		return nil, err
	}
	slices.SortFunc(c.changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return c.changes, nil
}

type comparison struct {
	Options
	changes []Change
	// deleted and added have the index in changes of each file that may have been renamed.
	deleted, added map[fileKey]int
}

// fileKey is what a rename keeps. A new file can have it by chance, since inodes are reused.
type fileKey struct {
	inode uint64
	size  int64
}

// compareEntry compares what two folders have under one name. Either folder may be nil.
func (c *comparison) compareEntry(ctx context.Context, oldDir, newDir *os.Root, name, at string) error {
	selected, leadsToSelected := c.selects(at)
	if !selected && !leadsToSelected {
		return nil
	}
	before, err := lookUp(oldDir, name)
	if err != nil {
		return unreadable(at, err)
	}
	after, err := lookUp(newDir, name)
	if err != nil {
		return unreadable(at, err)
	}
	if selected {
		if err := c.noteChange(ctx, before, after, at); err != nil {
			return err
		}
	}
	if before.isFolder() || after.isFolder() {
		return c.compareFolders(ctx, before, after, at)
	}
	return ctx.Err()
}

func (c *comparison) selects(at string) (selected, leadsToSelected bool) {
	if slices.Contains(c.Skip, at) {
		return false, false
	}
	for _, only := range c.Only {
		if IsWithin(at, only) {
			return true, false
		}
		leadsToSelected = leadsToSelected || IsWithin(only, at)
	}
	return len(c.Only) == 0, leadsToSelected
}

// IsWithin reports whether a clean path is top, or is below it.
func IsWithin(path, top string) bool {
	rest, found := strings.CutPrefix(path, top)
	return found && (rest == "" || rest[0] == '/' || top == "/")
}

func (c *comparison) compareFolders(ctx context.Context, before, after entry, at string) error {
	if strings.Count(at, "/") >= pathfilter.MaxDepth {
		return errdefs.New(api.CodeLimitExceeded,
			"folders are nested more than %d deep at %.100s", pathfilter.MaxDepth, at).
			WithHint("Name the other paths to compare.")
	}
	oldDir, oldNames, err := before.openFolder()
	if err != nil {
		return unreadable(at, err)
	}
	if oldDir != nil {
		defer oldDir.Close()
	}
	newDir, newNames, err := after.openFolder()
	if err != nil {
		return unreadable(at, err)
	}
	if newDir != nil {
		defer newDir.Close()
	}
	names := slices.Concat(oldNames, newNames)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := c.compareEntry(ctx, oldDir, newDir, name, path.Join(at, name)); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) noteChange(ctx context.Context, before, after entry, at string) error {
	change := Change{
		Path:     at,
		Mode:     after.mode(),
		OldMode:  before.mode(),
		Owner:    after.owner(),
		OldOwner: before.owner(),
	}
	if after.isFile() {
		change.Size = after.info.Size()
	}
	switch {
	case !before.exists():
		change.Kind = api.Added
		c.noteRenameCandidate(c.added, after)
	case !after.exists():
		change.Kind = api.Deleted
		c.noteRenameCandidate(c.deleted, before)
	default:
		change.Kind = api.Modified
		same, err := areSame(ctx, before, after, c.ReadAll)
		if err != nil {
			return unreadable(at, err)
		}
		if same {
			return nil
		}
	}
	if len(c.changes) == MaxChanges {
		return errdefs.New(api.CodeLimitExceeded, "more than %d files have changed", MaxChanges).
			WithHint("Name the paths to compare.")
	}
	c.changes = append(c.changes, change)
	return nil
}

// noteRenameCandidate is for the change that comes next. Empty files are all alike, so nothing
// shows that one was renamed.
func (c *comparison) noteRenameCandidate(candidates map[fileKey]int, file entry) {
	if file.isFile() && file.info.Size() > 0 {
		candidates[fileKey{inode: file.stat().Ino, size: file.info.Size()}] = len(c.changes)
	}
}

// findRenames joins a deletion and an addition that have the same inode and content.
func (c *comparison) findRenames(ctx context.Context, before, after *os.Root) error {
	for key, i := range c.added {
		j, found := c.deleted[key]
		if !found {
			continue
		}
		added, deleted := &c.changes[i], &c.changes[j]
		oldFile := entry{dir: before, name: deleted.Path[1:]}
		newFile := entry{dir: after, name: added.Path[1:]}
		same, err := compareOpen(ctx, oldFile, newFile, sameContent)
		if err != nil {
			return unreadable(added.Path, err)
		}
		if same {
			added.Kind = api.Renamed
			added.OldPath = deleted.Path
			added.OldMode = deleted.OldMode
			added.OldOwner = deleted.OldOwner
			*deleted = Change{}
		}
	}
	c.changes = slices.DeleteFunc(c.changes, func(change Change) bool { return change.Kind == "" })
	return nil
}

func unreadable(at string, err error) error {
	return fmt.Errorf("cannot compare %.300q: %w", at, err)
}
