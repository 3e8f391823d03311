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
				"the trash, the download cache and logs really take. Holes in sparse disks are not " +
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
	var vmFiles, snapshots []string
	for _, v := range vms {
		names, _ := store.FilesOf(v.Dir, v.Bundle) // a broken VM's files count as other
		for _, name := range names {
			vmFiles = append(vmFiles, v.Path(name))
		}
		for _, name := range v.Snapshots().Names() {
			snapshots = append(snapshots, filepath.Join(v.Snapshots().Dir(), name))
		}
	}

	var result api.DiskUsageResult
	// One meter counts a file that several rows share only once, so their order matters.
	var meter hostfs.Meter
	add := func(kind string, count int, paths ...string) {
		usage := api.SpaceUsage{Kind: kind, Count: count}
		for _, path := range paths {
			usage.Bytes += meter.Add(path)
		}
		result.Usage = append(result.Usage, usage)
		result.TotalBytes += usage.Bytes
	}
	add("images", len(home.Images().Names()), home.Images().Dir())
	add("kernels", len(home.Kernels().Names()), home.Kernels().Dir())
	add("vms", len(vms), vmFiles...)
	add("volumes", len(home.Volumes()), home.VolumesDir())
	add("snapshots", len(snapshots), snapshots...)
	add("templates", len(home.Templates().Names()), home.Templates().Dir(), home.ScratchDir())
	add("trash", len(home.Trashed())+len(home.Items()), home.TrashDir(), home.ItemsDir())
	add("cache", 0, home.Cache, home.PrivateCache())
	add("logs", 0, home.LogDir, home.JobsDir(), home.AuditDir())
	add("other", 0, home.Dir)

	free, err := hostfs.Free(home.Dir)
	result.FreeBytes = free
	return result, err
}
