package ops

import (
	"cmp"
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VolumeCreate, &definition[api.VolumeCreateArgs, op.Needs, api.Volume]{
		facts: op.Facts{
			Title: "Create a volume",
			Description: "Create an empty named volume: a disk that outlives VMs, and that one running " +
				"VM can have at a time. It is needed only to choose the size, since the volumes argument " +
				"of vm_run and vm_create makes a volume at its first use. A name that is taken is " +
				"refused. Returns the volume.",
			Toolset:   op.Manage,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.KeepsDisks,
			Route:     op.ToFront,
		},
		resolve: resolveVolumeCreate,
		run:     runVolumeCreate,
	})
}

func resolveVolumeCreate(_ context.Context, c *Call, args *api.VolumeCreateArgs) (op.Needs, error) {
	volume := op.NewVolume{Name: args.Volume, SizeMB: cmp.Or(args.SizeMB, vm.DefaultVolumeMB)}
	return op.Needs{NewVolume: &volume}, checkVolumesSupported(c)
}

func runVolumeCreate(ctx context.Context, c *Call, plan op.Needs) (api.Volume, error) {
	volume, err := c.Home.CreateVolume(ctx, plan.NewVolume.Name, c.Client.Owner(), plan.NewVolume.SizeMB)
	if err != nil {
		return api.Volume{}, err
	}
	return describeVolume(c, volume, nil), nil
}
