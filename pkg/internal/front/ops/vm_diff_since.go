package ops

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/front/diskview"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file has the half of vm_diff that compares a whole disk with a snapshot.

// offDiskFolders are those in which a running guest has other file systems than its disk.
var offDiskFolders = []string{"/proc", "/sys", "/dev", "/run"}

type sincePlan struct {
	op.Needs
	now   filesOf
	since snapshotRef
	paths []string
	page  changePage
}

// resolveDiffSince plans a diff that wakes no VM.
func resolveDiffSince(c *Call, args *api.DiffArgs) (sincePlan, error) {
	from, err := parseFileCursor(args.Cursor)
	if err != nil {
		return sincePlan{}, err
	}
	plan := sincePlan{paths: args.Paths, page: changePage{from: from, limit: args.Limit}}
	now, v, err := findFiles(c, &plan.Needs, &args.Name, "")
	if err != nil {
		return sincePlan{}, err
	}
	plan.now = now
	plan.since = needSnapshot(&plan.Needs, v, args.Since)
	return plan, nil
}

func diffSince(ctx context.Context, c *Call, plan sincePlan) (api.DiffResult, error) {
	v, err := plan.now.vm.load(c)
	if err != nil {
		return api.DiffResult{}, err
	}
	before, err := plan.since.open(c, v)
	if err != nil {
		return api.DiffResult{}, err
	}
	defer before.Close()
	var after diskview.Disk
	if plan.now.snapshot.name == "" {
		after, err = c.Disks.OpenVM(ctx, v)
	} else {
		after, err = plan.now.snapshot.open(c, v)
	}
	if err != nil {
		return api.DiffResult{}, err
	}
	defer after.Close()

	request := wire.DiffDisks{Paths: plan.paths, Skip: slices.Clone(offDiskFolders)}
	localDirs := slices.Concat(before.Bundle.Config.LocalDirs, after.Bundle.Config.LocalDirs)
	for _, mount := range slices.Concat(before.Bundle.Config.Mounts, after.Bundle.Config.Mounts) {
		// A local folder lies on the disk beneath its mount.
		isInMount := func(dir string) bool { return vm.GuestBelow(dir, mount.Guest) }
		if !slices.ContainsFunc(localDirs, isInMount) {
			request.Skip = append(request.Skip, mount.Guest)
		}
	}
	for _, volume := range slices.Concat(before.Bundle.Config.Volumes, after.Bundle.Config.Volumes) {
		request.Skip = append(request.Skip, volume.Guest)
	}
	var missing []string
	err = c.Disks.Compare(ctx, before, after, func(agent *agentclient.Client) (err error) {
		step := progress.Begin(ctx, "Comparing the disks", 0)
		defer step.End()
		missing, err = agent.DiffDisks(ctx, request, func(change treediff.Change) {
			if after.Bundle.Workspace == nil || !isOfWorkspaceCache(change) {
				plan.page.add(change)
			}
		})
		return err
	})
	if err != nil {
		return api.DiffResult{}, err
	}
	result := plan.page.result
	result.Notices = explainUncompared(request, missing)
	ofVolumes := volumeNotices("Volumes are not compared: %s.", after.Bundle.Config.Volumes)
	result.Notices = append(result.Notices, ofVolumes...)
	if before.Bundle.Files.Unsynced || after.Bundle.Files.Unsynced {
		result.Notices = append(result.Notices, vm.UnsyncedBootNotice)
	}
	return result, nil
}

// isOfWorkspaceCache reports whether a change is one that the agent makes when it saves its cache.
// The cache's folder is still compared, or a program could put its files there unseen.
func isOfWorkspaceCache(change treediff.Change) bool {
	if change.Path == workspace.GuestCache {
		return change.Mode == 0o600 && change.Kind != api.Renamed
	}
	return change.Kind == api.Added && change.Mode.IsDir() && treediff.IsWithin(workspace.GuestCache, change.Path)
}

// explainUncompared says why some of the paths that were asked for show no changes.
func explainUncompared(request wire.DiffDisks, missing []string) (notices []string) {
	for _, asked := range request.Paths {
		isWithin := func(skipped string) bool { return treediff.IsWithin(path.Clean(asked), skipped) }
		if slices.ContainsFunc(request.Skip, isWithin) {
			notices = append(notices, fmt.Sprintf("%.300q is not on the disk, so it was not compared.", asked))
		} else if slices.Contains(missing, asked) {
			notices = append(notices, fmt.Sprintf("Neither disk has %.300q.", asked))
		}
	}
	return notices
}

// changePage counts all changes, and keeps those of one page.
//
// A running guest goes on changing between pages, so a cursor names a path and not a position.
// A long path does not fit in a cursor. It has the start of that path then, and the number of
// changes to pass over from there.
type changePage struct {
	from   fileCursor
	limit  int
	result api.DiffResult

	// here is the cursor of a page that would begin with the latest change.
	here  fileCursor
	bytes int
}

const (
	maxCursorPath = 300
	// maxPagePathBytes ends a page of very long paths early.
	maxPagePathBytes = 8 << 20
)

// add takes the changes in order of path.
func (p *changePage) add(change treediff.Change) {
	file := describeDiskChange(change)
	p.result.Summary.Count(file)
	if start := change.Path[:min(len(change.Path), maxCursorPath)]; start == p.here.path {
		p.here.line++
	} else {
		p.here = fileCursor{path: start}
	}
	wasShown := p.here.path < p.from.path || (p.here.path == p.from.path && p.here.line < p.from.line)
	switch {
	case wasShown, p.result.NextCursor != "":
	case len(p.result.Files) == p.limit, p.bytes > maxPagePathBytes:
		p.result.NextCursor = p.here.String()
	default:
		p.result.Files = append(p.result.Files, file)
		p.bytes += len(file.Path) + len(file.OldPath)
	}
}

func describeDiskChange(change treediff.Change) api.FileChange {
	file := api.FileChange{Path: change.Path, Change: change.Kind, OldPath: change.OldPath, Bytes: change.Size}
	if change.Kind == api.Deleted {
		file.Type = fileKindOf(change.OldMode)
		return file
	}
	file.Type = fileKindOf(change.Mode)
	if change.Kind == api.Added {
		file.Mode = octalMode(change.Mode)
		file.Owner = change.Owner.String()
		return file
	}
	if octalMode(change.Mode) != octalMode(change.OldMode) {
		file.Mode = octalMode(change.Mode)
		file.OldMode = octalMode(change.OldMode)
	}
	if change.Owner != change.OldOwner {
		file.Owner = change.Owner.String()
		file.OldOwner = change.OldOwner.String()
	}
	return file
}

func fileKindOf(mode fs.FileMode) api.FileKind {
	switch mode.Type() {
	case 0:
		return ""
	case fs.ModeDir:
		return api.KindFolder
	case fs.ModeSymlink:
		return api.KindLink
	default:
		return api.KindOther
	}
}
