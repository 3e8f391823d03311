package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
)

func init() {
	register(api.ImageImport, &definition[api.ImageImportArgs, imageImportPlan, api.Image]{
		facts: op.Facts{
			Title: "Import an image from a file",
			Description: "Make a local image of a file on the host: a docker save archive, an OCI " +
				"layout (folder or tar), a tar of a root file system, plain or compressed, or the folder " +
				"of a Tart or Lume VM. For a registry, use image_pull; for a raw or qcow2 disk, " +
				"vm_create. A name that is taken is refused unless replace is set, and a failure keeps " +
				"nothing. Returns the image, or a job if it takes long.",
			Toolset:    op.Images,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.KeepsFile,
			Route:      op.ToChosen,
			Overwrites: true,
		},
		resolve: resolveImageImport,
		run:     runImageImport,
	})
}

type imageImportPlan struct {
	op.Needs
	path   string
	choice oci.Selector
	init   string
	target images.Target
}

func resolveImageImport(_ context.Context, c *Call, args *api.ImageImportArgs) (imageImportPlan, error) {
	if err := c.resolvePath(&args.Path); err != nil {
		return imageImportPlan{}, err
	}
	if err := oci.CheckInit(args.Init); err != nil {
		return imageImportPlan{}, err
	}
	plan := imageImportPlan{
		path:   args.Path,
		choice: oci.Selector{Tag: args.Tag, Arch: args.Arch},
		init:   args.Init,
	}
	plan.Reads = []string{args.Path}
	var err error
	plan.target, err = needNewImage(c, &plan.Needs, args.NewImageArgs)
	return plan, err
}

func runImageImport(ctx context.Context, c *Call, plan imageImportPlan) (api.Image, error) {
	image, err := c.Images.Import(ctx, plan.path, plan.choice, plan.init, plan.target)
	if err != nil {
		return api.Image{}, err
	}
	return describeImage(c, image), nil
}
