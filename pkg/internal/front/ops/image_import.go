package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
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
			Unlisted:   []string{"stream"},
		},
		resolve: resolveImageImport,
		run:     runImageImport,
	})
}

type imageImportPlan struct {
	op.Needs
	// path only names the input if that is a stream.
	path   string
	stream bool
	choice oci.Selector
	init   string
	target images.Target
}

func resolveImageImport(_ context.Context, c *Call, args *api.ImageImportArgs) (imageImportPlan, error) {
	var reads []string
	switch {
	// A profile's quota goes by the size of the file, which a stream does not tell.
	case args.Stream && c.Streams.HasInput() && c.Client.IsPerson():
	case args.Stream, args.Path == "-":
		return imageImportPlan{}, errdefs.New(api.CodeInvalidArgument,
			"only the command line can import a stream").
			WithHint("Give the path of a file, and leave stream out. For a file called -, write ./-.")
	default:
		if err := c.resolvePath(&args.Path); err != nil {
			return imageImportPlan{}, err
		}
		reads = []string{args.Path}
	}
	if err := oci.CheckInit(args.Init); err != nil {
		return imageImportPlan{}, err
	}
	plan := imageImportPlan{
		path:   args.Path,
		stream: args.Stream,
		choice: oci.Selector{Tag: args.Tag, Arch: args.Arch},
		init:   args.Init,
	}
	plan.Reads = reads
	var err error
	plan.target, err = needNewImage(c, &plan.Needs, args.NewImageArgs)
	return plan, err
}

func runImageImport(ctx context.Context, c *Call, plan imageImportPlan) (api.Image, error) {
	source := images.ImportSource{Path: plan.path}
	if plan.stream {
		source.Stream = c.Streams.Stdin
	}
	image, err := c.Images.Import(ctx, source, plan.choice, plan.init, plan.target)
	if err != nil {
		return api.Image{}, err
	}
	return describeImage(c, image), nil
}
