package fleet

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// images asks every host for its images, and passes over those that do not answer. After
// any other failure it still returns the images of the rest.
func (c *routedCall) images(ctx context.Context) (all api.ImageListResult, err error) {
	answers, errs := onEach(ctx, c.hosts, func(ctx context.Context, host Host) (api.ImageListResult, error) {
		args := api.ImageListArgs{Paging: api.Everything()}
		return op.Invoke(ctx, c.remote(host), op.Request{Client: c.req.Client}, api.ImageList, args)
	})
	for i, answer := range answers {
		if errs[i] != nil && !errdefs.Is(errs[i], api.CodeUnavailable) {
			err = errs[i]
		}
		for _, image := range answer.Images {
			image.Host = c.hosts[i].Name
			all.Images = append(all.Images, image)
		}
		if len(answer.Systems) > len(all.Systems) {
			all.Systems = answer.Systems
		}
	}
	return all, err
}

// mergeImages answers a list of images for the whole fleet.
func (c *routedCall) mergeImages(ctx context.Context) (op.Result, error) {
	args, err := op.Decode[api.ImageListArgs](c.operation, c.req.Args)
	if err != nil {
		return op.Result{}, err
	}
	all, err := c.images(ctx)
	if err != nil {
		return op.Result{}, err
	}
	byName := func(image api.Image) string { return image.Name + " " + image.Host }
	all.Images, all.NextCursor = op.Page(all.Images, args.Paging, byName)
	return op.NewResult(all)
}

// mergeVMs answers a list of VMs, or of the trash, for the whole fleet.
func (c *routedCall) mergeVMs(ctx context.Context) (op.Result, error) {
	args, err := op.Decode[api.ListArgs](c.operation, c.req.Args)
	if err != nil {
		return op.Result{}, err
	}
	all, err := c.listWithItems(ctx, args)
	if err != nil {
		return op.Result{}, err
	}
	if args.Deleted {
		all.Items, err = c.addLocalFiles(ctx, all.Items)
		if err != nil {
			return op.Result{}, err
		}
	}
	return op.NewResult(op.PageOfVMs(args.Filter(all), args.Paging))
}

// addLocalFiles adds the files that copies have replaced on this machine, which are in
// its own trash.
func (c *routedCall) addLocalFiles(ctx context.Context, items []api.TrashedItem) ([]api.TrashedItem, error) {
	args := api.ListArgs{Deleted: true, Paging: api.Everything()}
	local, err := op.Invoke(ctx, c.front, op.Request{Client: c.req.Client}, api.VMList, args)
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, item := range items {
		listed[item.ID] = true
	}
	for _, item := range local.Items {
		if !listed[item.ID] {
			items = append(items, item)
		}
	}
	return items, nil
}
