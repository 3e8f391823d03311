package ops

import (
	"cmp"
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.ImageDelete, &definition[api.ImageDeleteArgs, imageDeletePlan, api.ImageDeleteResult]{
		facts: op.Facts{
			Title: "Delete an image",
			Description: "Delete a local image for good; there is no trash for images. While VMs made " +
				"from it exist it is refused unless force is set; they keep working either way. Requires " +
				"confirm, except for a dry_run. To drop all unused pulled images, use image_prune. " +
				"Returns what was removed, or would be. A second call answers not_found.",
			Toolset:    op.Images,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: resolveImageDelete,
		run:     runImageDelete,
	})
}

type imageDeletePlan struct {
	op.Needs
	image         imageRef
	force, dryRun bool
}

func resolveImageDelete(_ context.Context, c *Call, args *api.ImageDeleteArgs) (imageDeletePlan, error) {
	plan := imageDeletePlan{force: args.Force, dryRun: args.DryRun}
	var err error
	plan.image, err = needImage(c, &plan.Needs, args.Image, args.Arch)
	if err != nil {
		return plan, err
	}
	if !args.DryRun {
		plan.AddRisks(lossOfImage(c, plan.image.found)...)
	}
	return plan, checkConfirmed(args.Confirm, args.DryRun)
}

func runImageDelete(ctx context.Context, c *Call, plan imageDeletePlan) (api.ImageDeleteResult, error) {
	result := api.ImageDeleteResult{DryRun: plan.dryRun}
	image, err := plan.image.load(c)
	if err != nil {
		return result, err
	}
	if !plan.force && len(c.Images.Users(image)) > 0 && len(c.Images.OtherNames(image)) == 0 {
		described := describeImage(c, image)
		users := cmp.Or(strings.Join(described.UsedBy, ", "), "others' VMs")
		return result, errdefs.New(api.CodeWrongState, "%s is in use by %.200s", described.Name, users).
			WithHint("Delete those with `mirage rm` (vm_delete) first, " +
				"or pass --force (force), which leaves them working.")
	}
	err = removeImage(ctx, c, image, &result)
	return result, err
}
