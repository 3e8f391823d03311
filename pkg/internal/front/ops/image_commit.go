package ops

import (
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImageCommit, &definition[api.ImageCommitArgs, imageCommitPlan, api.Image]{
		facts: op.Facts{
			Title: "Make an image of a VM",
			Description: "Make a local image of a VM's disk as it is now, to prepare once and then " +
				"vm_run many times, or to image_push. A running VM pauses briefly and carries on. The " +
				"image has no memory, mounts, volumes, network rules or secrets; to keep running processes, use " +
				"vm_snapshot. It keeps the VM's defaults for commands, unless arguments change them. " +
				"A name that is taken is refused unless replace is set. Returns the image.",
			Toolset:    op.Images,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMClone, api.FileRead),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.KeepsDisks,
			Route:      op.ToOwner,
			Overwrites: true,
		},
		resolve: resolveImageCommit,
		run:     runImageCommit,
	})
}

type imageCommitPlan struct {
	op.Needs
	source sourceRef
	target images.Target
	change imageChange
}

func resolveImageCommit(
	_ context.Context, c *Call, args *api.ImageCommitArgs,
) (plan imageCommitPlan, err error) {
	plan.source, err = needMoment(c, &plan.Needs, &args.Name, args.Snapshot)
	if err != nil {
		return plan, err
	}
	plan.change, err = resolveImageChange(*args)
	if err != nil {
		return plan, err
	}
	plan.target, err = needNewImage(c, &plan.Needs, args.NewImageArgs)
	return plan, err
}

func runImageCommit(ctx context.Context, c *Call, plan imageCommitPlan) (api.Image, error) {
	source, err := plan.source.load(c)
	if err != nil {
		return api.Image{}, err
	}
	target := plan.target
	// This is read as late as it can be, since it can only narrow what the image's VMs reach.
	target.Network = confinement(c, source.VM)
	image, err := c.Exporter.Commit(ctx, source, target, plan.change.apply)
	if err != nil {
		return api.Image{}, err
	}

	result := describeImage(c, image)
	result.Notices = leftOutVolumeNotices(source)
	result.Notices = append(result.Notices, plainTextNotices("image", configOfMoment(source))...)
	if image.Files.Unsynced {
		result.Notices = append(result.Notices, vm.UnsyncedBootNotice)
	}
	if target.Network.Confined() {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"Its VMs inherit the network mode %s, which a person chose for %s.",
			target.Network.Mode, source.VM.Name))
	}
	return result, nil
}
