package ops

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/export"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.ImagePush, &definition[api.ImagePushArgs, imagePushPlan, api.ImagePushResult]{
		facts: op.Facts{
			Title: "Push an image",
			Description: "Publish a local image to an OCI registry with the host's Docker " +
				"credentials, overwriting that tag there. To publish a VM, image_commit it first. A " +
				"Linux image becomes a container image that Docker can run; macOS and EFI images travel " +
				"as whole disks, without their free space. SSH host keys, cloud-init data, machine ids, " +
				"the login password and Mirage's certificate authority are left out. Returns the digest " +
				"and what was removed, or a job if it takes long.",
			Toolset:    op.Images,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
			OpenWorld:  true,
		},
		resolve: resolveImagePush,
		run:     runImagePush,
	})
}

type imagePushPlan struct {
	op.Needs
	image     imageRef
	reference oci.Reference
	options   export.PushOptions
	dryRun    bool
}

func resolveImagePush(ctx context.Context, c *Call, args *api.ImagePushArgs) (imagePushPlan, error) {
	plan := imagePushPlan{
		options: export.PushOptions{WholeDisk: args.Disk, WithFreeSpace: args.WithFreeSpace},
		dryRun:  args.DryRun,
	}
	var err error
	plan.image, err = needImage(c, &plan.Needs, args.Image, args.Arch)
	if err != nil {
		return plan, err
	}
	if plan.image.found.Err != nil {
		return plan, plan.image.found.Err
	}
	plan.reference, err = pushDestination(plan.image.found, args.Reference)
	if err != nil {
		return plan, err
	}
	args.Reference = plan.reference.String()
	// Finding the risks takes a request to the registry, and a person is asked about none.
	if c.Client.IsPerson() || args.DryRun {
		return plan, nil
	}
	err = plan.findRisks(ctx, c)
	return plan, err
}

// pushDestination is the reference that was given, or else the image's own name.
func pushDestination(image store.Frozen, reference string) (oci.Reference, error) {
	if reference != "" {
		return oci.ParseReference(reference)
	}
	name := images.Name(image)
	// Without an owner or a registry, it would be one of Docker's official images.
	if !strings.Contains(name, "/") {
		return oci.Reference{}, errdefs.New(api.CodeInvalidArgument, "the name %s does not say where to push", name).
			WithHint("Give a reference too, as in `mirage image push %s ghcr.io/OWNER/NAME:TAG`.", name)
	}
	return oci.ParseReference(name)
}

func (p *imagePushPlan) findRisks(ctx context.Context, c *Call) error {
	image := p.image.found
	name := images.Name(image)
	if network := image.Config.Network; network.Confined() {
		p.AddRisks(op.NewRisk(config.RiskWidening,
			"Publish the image %s at %s. It has the files of a VM whose network you set to %s.",
			name, p.reference, network.Mode))
	}
	isTaken, err := c.Registries.TagExists(ctx, p.reference)
	if err != nil {
		return err
	}
	if isTaken {
		p.AddRisks(op.NewRisk(config.RiskLoss,
			"Replace the image that the registry has at %s, using your credentials.", p.reference))
	}
	if p.options.WithFreeSpace {
		p.AddRisks(riskOfFreeSpace(c, image.Owner, "the image "+name, p.reference.String())...)
	}
	return nil
}

func runImagePush(ctx context.Context, c *Call, plan imagePushPlan) (api.ImagePushResult, error) {
	image, err := plan.image.load(c)
	if err != nil {
		return api.ImagePushResult{}, err
	}
	result := api.ImagePushResult{
		Reference: plan.reference.String(),
		Disk:      export.PushesDisk(image, plan.options.WholeDisk),
		DryRun:    plan.dryRun,
	}
	published := image.Config
	if !result.Disk {
		published.Services = nil // a container image has no place for them
	}
	ofSettings := plainTextNotices("pushed image", published)
	if plan.dryRun {
		result.Notices = ofSettings
		return result, nil
	}
	sent, err := c.Exporter.Push(ctx, image, plan.reference, plan.options)
	if err != nil {
		return result, err
	}
	result.Digest = sent.Digest
	result.Bytes = sent.Size
	result.LeftOut = describeLeftOut(sent)
	result.Notices = append(result.Notices, ofSettings...)
	return result, nil
}
