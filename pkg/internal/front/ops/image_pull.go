package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImagePull, &definition[api.ImagePullArgs, imagePullPlan, api.ImagePullResult]{
		facts: op.Facts{
			Title: "Pull an image",
			Description: "Download a container image, a Tart image or a pushed VM from an OCI " +
				"registry, with the host's Docker credentials. vm_run and vm_create pull by themselves " +
				"the first time, so use this to fetch ahead or to update a tag. Existing VMs keep the " +
				"old content, and a local image with that name gets another. After a failure, a second " +
				"call fetches only what is missing. Returns the image, or a job if it takes long.",
			Toolset:    op.Images,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Overwrites: true,
			Idempotent: true,
			OpenWorld:  true,
		},
		resolve: resolveImagePull,
		run:     runImagePull,
	})
}

type imagePullPlan struct {
	op.Needs
	reference oci.Reference
	arch      api.Arch
	// upToDate is the local image, if the gate is told that the call replaces nothing.
	upToDate *store.Frozen
	// namesake is the local image that has the reference as its name, and has to give that up.
	namesake *store.Frozen
}

func resolveImagePull(ctx context.Context, c *Call, args *api.ImagePullArgs) (imagePullPlan, error) {
	reference, err := oci.ParseReference(args.Reference)
	if err != nil {
		return imagePullPlan{}, err
	}
	args.Reference = reference.String() // so that the audit trail has one spelling for it
	plan := imagePullPlan{reference: reference, arch: cmp.Or(args.Arch, vm.HostArch)}
	if namesake, _ := c.Images.GetLocal(args.Reference); namesake.Name != "" { // a damaged one has a name too
		plan.namesake = &namesake
		plan.Imply(api.ImageDelete)
		plan.AddTarget(op.ImageTarget, images.Name(namesake), namesake.ID)
		return plan, nil
	}
	// No rule holds for a person, so the registry need not be asked twice.
	if c.Client.IsPerson() {
		return plan, nil
	}

	local, isOutdated, err := c.Images.PulledCopy(ctx, reference, plan.arch)
	if !isOutdated {
		plan.upToDate = local
		return plan, err
	}
	plan.Imply(api.ImageDelete)
	plan.AddTarget(op.ImageTarget, args.Reference, local.ID)
	return plan, nil
}

func runImagePull(ctx context.Context, c *Call, plan imagePullPlan) (api.ImagePullResult, error) {
	if plan.upToDate != nil {
		return api.ImagePullResult{Image: describeImage(c, *plan.upToDate)}, nil
	}
	if c.Client.IsPerson() {
		ctx = c.asJobOnceBusy(ctx, "", "pull "+plan.reference.String())
	}
	image, changed, err := c.Images.Pull(ctx, plan.reference, plan.arch)
	if err != nil {
		return api.ImagePullResult{}, err
	}
	if plan.namesake == nil {
		return api.ImagePullResult{Image: describeImage(c, image), Changed: changed}, nil
	}
	keptAs, err := c.Images.GiveUpName(ctx, *plan.namesake)
	if err != nil {
		return api.ImagePullResult{}, err
	}
	result := api.ImagePullResult{Image: describeImage(c, image), Changed: true}
	result.Notices = []string{fmt.Sprintf("%s now means the registry's image. The local one is kept as %s.",
		images.Name(*plan.namesake), keptAs)}
	return result, nil
}
