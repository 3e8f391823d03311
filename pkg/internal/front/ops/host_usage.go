package ops

import (
	"context"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.HostUsage, &definition[struct{}, plainPlan[struct{}], api.DiskUsageResult]{
		facts: op.Facts{
			Title: "Show disk use",
			Description: "Show the host space that images, kernels, VMs, volumes, snapshots, warm templates, " +
				"the trash, caches and logs really take. Holes in sparse disks are not " +
				"counted, and what is shared counts once, in the first row that uses it. Free space with " +
				"vm_purge or host_prune.",
			Toolset:    op.Manage,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: takeArgs[struct{}],
		run:     runHostUsage,
	})
}

func runHostUsage(_ context.Context, c *Call, _ plainPlan[struct{}]) (api.DiskUsageResult, error) {
	home := c.Home
	vms := home.List()
	var vmFiles, snapshots, mapped, baselines []string
	for _, v := range vms {
		names, _ := store.FilesOf(v.Dir, v.Bundle) // a broken VM's files count as other
		for _, name := range names {
			vmFiles = append(vmFiles, v.Path(name))
		}
		for _, name := range v.Snapshots().Names() {
			snapshots = append(snapshots, filepath.Join(v.Snapshots().Dir(), name))
		}
		mapped = append(mapped, v.LiveMemory().Mapped)
		baselines = append(baselines, v.LiveMemory().Baseline)
	}

	// One meter counts a file that several rows share only once, so their order matters.
	var meter hostfs.Meter
	measure := func(paths ...string) (total int64) {
		for _, path := range paths {
			total += meter.Add(path)
		}
		return total
	}
	row := func(kind string, count int, paths ...string) api.SpaceUsage {
		return api.SpaceUsage{Kind: kind, Count: count, Bytes: measure(paths...)}
	}
	imagesRow := row("images", len(home.Images().Names()), home.Images().Dir())
	kernelsRow := row("kernels", len(home.Kernels().Names()), home.Kernels().Dir())
	vmsRow := row("vms", len(vms), vmFiles...)
	volumesRow := row("volumes", len(home.Volumes()), home.VolumesDir())
	snapshotsRow := row("snapshots", len(snapshots), snapshots...)
	templatesRow := row("templates", len(home.Templates().Names()), home.Templates().Dir())
	trashRow := row("trash", len(home.Trashed())+len(home.Items()), home.TrashDir(), home.ItemsDir())
	// A memory that a live VM has mapped counts for it only if no bundle has that memory. It comes
	// before the cache, since dropping the cache would not free it.
	vmsRow.Bytes += measure(mapped...)
	templatesRow.Bytes += measure(home.ScratchDir())

	result := api.DiskUsageResult{Usage: []api.SpaceUsage{
		imagesRow, kernelsRow, vmsRow, volumesRow, snapshotsRow, templatesRow, trashRow,
		row("memory-cache", 0, append(baselines, home.FlatImages().Dir())...),
		row("build-cache", len(home.BuildCache().Steps().Names()), home.BuildCache().Dir()),
		row("cache", 0, home.Cache, home.PrivateCache()),
		row("logs", 0, home.LogDir, home.JobsDir(), home.AuditDir()),
		row("other", 0, home.Dir),
	}}
	for _, usage := range result.Usage {
		result.TotalBytes += usage.Bytes
	}
	free, err := hostfs.Free(home.Dir)
	result.FreeBytes = free
	return result, err
}
