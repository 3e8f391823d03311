package workspace

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/hideglob"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// GuestChanges returns what the guest has changed at some paths.
func (w *Workspace) GuestChanges(ctx context.Context, agent *agentclient.Client, paths Selection) (Changes, error) {
	// A deleted file is wanted wherever it was, since a selected one may be its rename.
	suspects, err := w.scanGuest(ctx, agent, w.base, func(path string, isListed bool) bool {
		return !isListed || paths.has(path)
	})
	if err != nil {
		return Changes{}, err
	}
	// The listing only says where to look. A file that it lacks may be there and be ignored
	// by now, and any may have changed again since.
	changes := make([]change, 0, len(suspects))
	err = w.readGuest(ctx, agent, suspects, func(found file) {
		if !found.Kind.HasContent() {
			found = absent(found.Path)
		}
		// These are the guest's, and must not pass for the host's in the next base.
		found.Stamp = manifest.Stamp{}
		found.Perm = 0
		if known := w.base.find(found.Path); known.Version != found.Version {
			changes = append(changes, change{old: known, new: found})
		}
	})
	if err != nil {
		return Changes{}, err
	}
	if err := w.checkIsTree(changes); err != nil {
		return Changes{}, err
	}
	return selected(changes, paths)
}

// scanGuest returns the wanted paths at which the guest's listing differs from a base, in order.
func (w *Workspace) scanGuest(
	ctx context.Context, agent *agentclient.Client, known base, isWanted func(path string, isListed bool) bool,
) (paths []string, err error) {
	note := func(path string, isListed bool) {
		if isWanted(path, isListed) && !w.isLeftOut(path) {
			paths = append(paths, path)
		}
	}
	ahead := known.files
	request := wire.ScanWorkspace{
		Dir:     w.Record.Guest,
		Cache:   w.GuestCache,
		Exclude: hideglob.Join(w.excludeGlobs, w.hiddenGlobs),
		Outside: known.Outside,
	}
	err = agent.ScanWorkspace(ctx, request, func(entry manifest.Entry) error {
		for len(ahead) > 0 && pathfilter.Compare(ahead[0].Path, entry.Path) < 0 {
			note(ahead[0].Path, false)
			ahead = ahead[1:]
		}
		isKnown := len(ahead) > 0 && ahead[0].Path == entry.Path
		if !isKnown || ahead[0].Version != entry.Version {
			note(entry.Path, true)
		}
		if isKnown {
			ahead = ahead[1:]
		}
		return nil
	})
	for _, unlisted := range ahead {
		note(unlisted.Path, false)
	}
	return paths, err
}

// readGuest calls use with what the guest has at each path.
func (w *Workspace) readGuest(ctx context.Context, agent *agentclient.Client, paths []string, use func(file)) error {
	// A guest cannot make the host store more than its own disk holds.
	left := int64(w.Config.DiskMB) << 20
	return agent.ReadWorkspace(ctx, w.Record.Guest, paths, func(entry manifest.Entry, content io.Reader) error {
		left -= entry.Size
		if left < 0 {
			return errdefs.New(api.CodeLimitExceeded,
				"with %.300q, the guest's changes are larger than its disk", entry.Path).
				WithHint("It may be a sparse file. Delete it, name it in .gitignore, or name the other paths.")
		}
		found, err := w.scratch.add(entry, content)
		if err != nil {
			return err
		}
		if err := checkTarget(found); err != nil {
			return err
		}
		use(found)
		return nil
	})
}

// checkTarget refuses a link that no file system could hold.
func checkTarget(f file) error {
	if f.Kind != manifest.Link {
		return nil
	}
	target, err := f.bytes()
	if err == nil && slices.Contains(target, 0) {
		return errdefs.New(api.CodeCorrupt, "the guest's link %.300q has a NUL in its target", f.Path)
	}
	return err
}

// checkIsTree refuses changes after which one path would be both a file and a folder.
func (w *Workspace) checkIsTree(changes []change) error {
	if !slices.ContainsFunc(changes, func(c change) bool { return c.old.Kind == manifest.Absent }) {
		return nil
	}
	files := w.base.movedBy(changes).files
	for i := 1; i < len(files); i++ {
		above, path := files[i-1].Path, files[i].Path
		isBelow := strings.HasPrefix(path, above) && path[len(above)] == '/'
		// A file that is left out by now stays in the base, whatever the guest does with it.
		if isBelow && !w.isLeftOut(above) && !w.isLeftOut(path) {
			return errdefs.New(api.CodeWrongState, "the guest has listed %.300q as a file and as a folder", above).
				WithHint("Call again when nothing changes it.")
		}
	}
	return nil
}
