package ops

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VolumeList, &definition[api.VolumeListArgs, plainPlan[api.VolumeListArgs], api.VolumeListResult]{
		facts: op.Facts{
			Title: "List volumes",
			Description: "List the named volumes, which are disks that outlive VMs, each with its size, " +
				"the host space that it takes and the VMs that have it. Give one to a VM with the " +
				"volumes argument of vm_run or vm_create. Deleted ones are in vm_list with deleted.",
			Toolset:    op.Manage,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Idempotent: true,
		},
		resolve: takeArgs[api.VolumeListArgs],
		run:     runVolumeList,
	})
}

func runVolumeList(
	_ context.Context, c *Call, plan plainPlan[api.VolumeListArgs],
) (api.VolumeListResult, error) {
	if err := checkVolumesSupported(c); err != nil {
		return api.VolumeListResult{}, err
	}
	listed, next := op.Page(visibleVolumes(c), plan.args.Paging, func(volume store.Volume) string {
		return strings.ToLower(volume.Name)
	})
	result := api.VolumeListResult{NextCursor: next}
	vms := c.VisibleVMs()
	for _, volume := range listed {
		result.Volumes = append(result.Volumes, describeVolume(c, volume, vms))
	}
	return result, nil
}
