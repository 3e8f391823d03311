package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImageTag, &definition[api.ImageTagArgs, imageTagPlan, api.Image]{
		facts: op.Facts{
			Title: "Give an image a further name",
			Description: "Give a local image a further name, such as app:1 or ghcr.io/owner/app:1. " +
				"It takes no space, and image_delete of one name leaves the others. Another image that " +
				"has the name loses it; if that is the only name of a committed or imported one, the call " +
				"is refused unless replace is set. Returns the image under its new name.",
			Toolset:    op.Images,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveImageTag,
		run:     runImageTag,
	})
}

type imageTagPlan struct {
	op.Needs
	// image is nil for the default image, which may have yet to be made.
	image  *imageRef
	arch   api.Arch
	target images.Target
	// holder is the image that has the new name now, or the zero value.
	holder store.Frozen
}

func resolveImageTag(_ context.Context, c *Call, args *api.ImageTagArgs) (imageTagPlan, error) {
	plan := imageTagPlan{arch: cmp.Or(args.Arch, vm.HostArch)}
	source, _ := c.Images.GetDefault(plan.arch)
	if !images.IsDefault(args.Image) {
		image, err := needImage(c, &plan.Needs, args.Image, args.Arch)
		if err != nil {
			return plan, err
		}
		if image.found.Err != nil {
			return plan, image.found.Err
		}
		plan.image = &image
		source = image.found
	}
	plan.holder, _ = c.Images.GetLocal(args.NewImage) // a damaged one has a name too
	if plan.holder.Name == "" && images.IsPulled(source) && images.SameName(source.Origin, args.NewImage) {
		plan.holder = source
	}
	if images.AreSame(source, plan.holder) {
		return plan, nil
	}
	if plan.holder.Name != "" && !args.Replace && !c.Images.CanBeHadAgain(plan.holder) {
		return plan, errdefs.New(api.CodeAlreadyExists,
			"%s is the only name of another image, which would be lost", images.Name(plan.holder)).
			WithHint("Give that image a further name first, or pass --replace (replace) to delete it. " +
				"VMs made from it are unharmed.")
	}
	var err error
	newImage := api.NewImageArgs{Image: args.NewImage, Replace: plan.holder.Name != ""}
	plan.target, err = needNewImage(c, &plan.Needs, newImage)
	if newImage.Replace {
		plan.target.Only = new(plan.holder) // for a person too, since no other was judged safe to replace
	}
	return plan, err
}

func runImageTag(ctx context.Context, c *Call, plan imageTagPlan) (api.Image, error) {
	source, err := plan.loadSource(ctx, c)
	if err != nil {
		return api.Image{}, err
	}
	if images.AreSame(source, plan.holder) {
		return describeImage(c, plan.holder), nil
	}
	tagged, err := c.Images.Tag(ctx, source, plan.target)
	if err != nil {
		return api.Image{}, err
	}
	result := describeImage(c, tagged)
	if others := c.Images.OtherNames(plan.holder); len(others) > 0 {
		result.Notices = []string{fmt.Sprintf("The image that had this name is still there as %s.",
			c.Images.ListedName(others[0]))}
	} else if plan.holder.Name != "" {
		result.Notices = []string{"The image that had this name had no other, and was deleted."}
	}
	return result, nil
}

func (p imageTagPlan) loadSource(ctx context.Context, c *Call) (store.Frozen, error) {
	if p.image != nil {
		return p.image.load(c)
	}
	return c.Images.MakeDefault(ctx, p.arch)
}
