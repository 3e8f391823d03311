package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VolumeDelete, &definition[api.VolumeDeleteArgs, volumeDeletePlan, api.VolumeDeleteResult]{
		facts: op.Facts{
			Title: "Delete a volume",
			Description: "Move a named volume to the trash, from which vm_recover brings it back. One " +
				"that a VM has is refused, even if that VM is stopped: delete the VM with vm_delete, or " +
				"unmount the volume with vm_configure. Snapshots keep their copies of it. Returns what " +
				"was deleted, or would be. A second call answers not_found.",
			Toolset:    op.Manage,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Idempotent: true,
		},
		resolve: resolveVolumeDelete,
		run:     runVolumeDelete,
	})
}

type volumeDeletePlan struct {
	op.Needs
	volume        store.Volume
	purge, dryRun bool
}

func resolveVolumeDelete(_ context.Context, c *Call, args *api.VolumeDeleteArgs) (volumeDeletePlan, error) {
	plan := volumeDeletePlan{purge: skipsTrash(c, args.Purge), dryRun: args.DryRun}
	if err := checkVolumesSupported(c); err != nil {
		return plan, err
	}
	volume, found := c.Home.FindVolume(args.Volume)
	if !found || !c.Scope.SeesVolume(volume.Owner) {
		return plan, store.NoVolumeError(args.Volume, visibleVolumes(c))
	}
	args.Volume = volume.Name
	plan.volume = volume
	plan.AddTarget(op.VolumeTarget, volume.Name, volume.ID)
	if plan.purge && !plan.dryRun {
		needPurge(c, &plan.Needs, volume.Owner, "the volume "+volume.Name)
	}
	return plan, nil
}

func runVolumeDelete(ctx context.Context, c *Call, plan volumeDeletePlan) (api.VolumeDeleteResult, error) {
	result := api.VolumeDeleteResult{Volume: describeVolume(c, plan.volume, nil), DryRun: plan.dryRun}
	if plan.dryRun {
		return result, plan.volume.CheckUnused(c.Scope.Sees)
	}
	item, err := plan.volume.Remove(ctx, plan.purge, c.Scope.Sees)
	result.TrashID = item.ID
	return result, err
}
