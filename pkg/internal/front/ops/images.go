package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func describeImage(c *Call, image store.Frozen) api.Image {
	described := api.Image{
		Name:    c.Images.ListedName(image),
		Local:   images.IsLocal(image),
		OS:      image.Config.OS,
		Arch:    image.Config.Arch,
		Origin:  image.Origin,
		Digest:  image.Digest,
		Created: image.Created,
		Bytes:   new(hostfs.Meter).Add(image.Dir),
	}
	if image.Err != nil {
		described.Broken = image.Err.Error()
	}
	for _, v := range c.Images.Users(image) {
		if c.Scope.Sees(v.Name, v.Owner) {
			described.UsedBy = append(described.UsedBy, v.Name)
		}
	}
	return described
}

// imageRef is a local image in a plan. It may be damaged.
type imageRef struct {
	name  string
	arch  api.Arch
	found store.Frozen
}

func needImage(c *Call, needs *op.Needs, name string, arch api.Arch) (imageRef, error) {
	image, err := c.Images.Find(name, arch)
	if err != nil {
		return imageRef{}, err
	}
	needs.AddTarget(op.ImageTarget, c.Images.ListedName(image), image.ID)
	return imageRef{name: name, arch: arch, found: image}, nil
}

// load refuses an image that has taken the name since.
func (r imageRef) load(c *Call) (store.Frozen, error) {
	image, err := c.Images.Find(r.name, r.arch)
	if err != nil {
		return store.Frozen{}, err
	}
	if image.ID != r.found.ID {
		return store.Frozen{}, store.ReplacedError(r.name)
	}
	return image, nil
}

// needNewImage returns where a call puts the image that it makes, and adds to needs what it
// takes to replace another.
func needNewImage(c *Call, needs *op.Needs, args api.NewImageArgs) (images.Target, error) {
	old, _ := c.Images.GetLocal(args.Image) // a damaged one has a name too
	replaces := args.Replace && old.Name != ""
	if replaces {
		needs.Imply(api.ImageDelete)
		needs.AddRisks(lossOfImage(c, old)...)
		needs.AddTarget(op.ImageTarget, images.Name(old), old.ID)
	}
	// The new image would hide one that was pulled under that name.
	pulled, err := c.Images.Find(args.Image, "")
	hidesPulled := err == nil && images.IsPulled(pulled)
	if hidesPulled {
		needs.Imply(api.ImageDelete)
		needs.AddTarget(op.ImageTarget, images.Name(pulled), pulled.ID)
	}
	// A person who later runs python:3 with a mount must not get what an agent has planted.
	if hidesPulled || old.Name == "" && images.LooksPublic(args.Image) {
		needs.AddRisks(op.NewRisk(config.RiskLoss,
			"Give the name %s to the agent's image. Whoever runs it then gets that, and not the registry's.",
			args.Image))
	}

	target := images.Target{Name: args.Image, Replace: args.Replace}
	// An agent may replace only the image that the gate has seen.
	if !c.Client.IsPerson() {
		target.Owner = c.Client.Owner()
		target.Replace = replaces
		if replaces {
			target.Only = &old
		}
	}
	return target, c.Images.CheckTarget(target)
}

// lossOfImage spares the images that are pulled or made again when they are next needed.
func lossOfImage(c *Call, image store.Frozen) []op.Risk {
	if !images.IsLocal(image) {
		return nil
	}
	return lossOf(c, image.Owner, "the image "+images.Name(image))
}

// removeImage adds an image to the result, and deletes it unless that is a dry run's.
func removeImage(ctx context.Context, c *Call, image store.Frozen, result *api.ImageDeleteResult) error {
	result.Images = append(result.Images, c.Images.ListedName(image))
	result.Bytes += c.Images.FreedBy(image)
	if result.DryRun {
		return nil
	}
	return c.Images.Remove(ctx, image)
}
