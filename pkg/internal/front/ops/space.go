package ops

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// DiskUsage is `mirage df`.
var DiskUsage = &def[struct{}, DiskUsageResult]{
	Info: op.Info{
		Name: "host_usage", Title: "Show disk use", Toolset: op.Manage, Effect: op.Read, Idempotent: true,
		Description: "Show the host space that images, kernels, VMs, snapshots, warm templates, the trash, the download cache and logs really take. Holes in " +
			"sparse disks are not counted, and what is shared counts once, in the first row that uses it. Free space with vm_purge or host_prune.",
	},
	Run: func(_ context.Context, c *call, _ struct{}) (DiskUsageResult, error) { return diskUsage(c.Host.Home) },
}

// DiskUsageResult is the result of host_usage.
type DiskUsageResult struct {
	Usage      []Usage `json:"usage" desc:"One row for each kind of thing."`
	TotalBytes int64   `json:"total_bytes" desc:"The sum of the rows."`
	FreeBytes  int64   `json:"free_bytes" desc:"Space left on the file system."`
}

// Usage is the space that one kind of thing takes.
type Usage struct {
	Kind  string `json:"kind" desc:"images, kernels, vms, snapshots, templates, trash, cache, logs or other."`
	Count int    `json:"count,omitempty" desc:"How many there are, where they can be counted."`
	Bytes int64  `json:"bytes" desc:"Space that they take beyond the rows before."`
}

func diskUsage(home store.Home) (result DiskUsageResult, err error) {
	var meter hostfs.Meter
	add := func(kind string, count int, paths ...string) {
		usage := Usage{Kind: kind, Count: count}
		for _, path := range paths {
			usage.Bytes += meter.Add(path)
		}
		result.Usage, result.TotalBytes = append(result.Usage, usage), result.TotalBytes+usage.Bytes
	}
	var vmFiles, snapshots []string
	vms := home.List()
	for _, v := range vms {
		names, _ := store.FilesOf(v.Dir, v.Bundle) // a broken VM's files count as other
		for _, name := range names {
			vmFiles = append(vmFiles, v.Path(name))
		}
		for _, name := range v.Snapshots().Names() {
			snapshots = append(snapshots, filepath.Join(v.Snapshots().Dir(), name))
		}
	}
	add("images", len(home.Images().Names()), home.Images().Dir())
	add("kernels", len(home.Kernels().Names()), home.Kernels().Dir())
	add("vms", len(vms), vmFiles...)
	add("snapshots", len(snapshots), snapshots...)
	add("templates", len(home.Templates().Names()), home.Templates().Dir(), home.ScratchDir())
	add("trash", len(home.Trashed())+len(home.Items()), home.TrashDir(), home.ItemsDir())
	add("cache", 0, home.Cache, home.PrivateCache())
	add("logs", 0, home.LogDir, home.JobsDir(), home.AuditDir())
	add("other", 0, home.Dir)
	result.FreeBytes, err = hostfs.Free(home.Dir)
	return result, err
}

// Prune is `mirage prune`.
var Prune = &def[PruneArgs, PruneResult]{
	Info: op.Info{
		Name: "host_prune", Title: "Clear leftovers", Toolset: op.Manage, Effect: op.Destroy, Idempotent: true,
		Description: "Remove what crashes have left and what has outlived its retention, as host_info reports it. With all it also drops the warm " +
			"templates, which the next vm_run makes again. It never touches a VM, a snapshot or an image. Returns what was removed, or would be.",
	},
	Run: prune,
}

// PruneArgs are the arguments of host_prune.
type PruneArgs struct {
	All    bool `json:"all,omitempty" desc:"Drop warm templates and waiting spares too."`
	DryRun bool `json:"dry_run,omitempty" desc:"Only report what would be cleared."`
}

// PruneResult is the result of host_prune.
type PruneResult struct {
	Removed []store.Garbage `json:"removed" desc:"What was cleared."`
	Bytes   int64           `json:"bytes" desc:"About how much space that frees."`
	DryRun  bool            `json:"dry_run" desc:"Whether nothing was changed."`
}

func prune(ctx context.Context, c *call, in PruneArgs) (result PruneResult, err error) {
	result = PruneResult{Removed: c.Host.Garbage(), DryRun: in.DryRun}
	if in.All {
		for _, template := range c.Host.Home.Templates().List() {
			result.Removed = append(result.Removed, store.Garbage{Kind: "warm template", Path: template.Dir})
		}
	}
	for _, garbage := range result.Removed {
		result.Bytes += hostfs.Exclusive(garbage.Path)
	}
	if in.DryRun {
		return result, nil
	}
	if in.All {
		c.Host.DropCaches(ctx)
	}
	for _, garbage := range result.Removed {
		err = errors.Join(err, garbage.Clear(ctx))
	}
	c.Host.Home.TidyCrashed(ctx)
	return result, err
}
