package fleet

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
)

// images asks every host for its images, and passes over those that do not answer.
func (s *session) images(ctx context.Context) (all ops.ImageListResult, err error) {
	answers, errs := onEach(ctx, s.hosts, func(ctx context.Context, host Host) (ops.ImageListResult, error) {
		return ops.ImageList.Invoke(ctx, s.remote(host), op.Request{Client: s.client}, ops.ImageListArgs{Paging: ops.Everything})
	})
	for i, answer := range answers {
		if errs[i] != nil && !errdefs.Is(errs[i], api.CodeUnavailable) {
			err = errs[i]
		}
		for _, image := range answer.Images {
			image.Host = s.hosts[i].Name
			all.Images = append(all.Images, image)
		}
		if len(answer.Systems) > len(all.Systems) {
			all.Systems = answer.Systems
		}
	}
	return all, err
}

// merge answers a list for the whole fleet.
func (s *session) merge(ctx context.Context) (op.Result, error) {
	in, err := ops.List.Decode(s.req.Args)
	if err != nil {
		return op.Result{}, err
	}
	if s.req.Op == ops.ImageList.Name {
		all, err := s.images(ctx)
		if err != nil {
			return op.Result{}, err
		}
		all.Images, all.NextCursor = ops.Page(all.Images, in.Paging, func(i ops.Image) string { return i.Name + " " + i.Host })
		return op.NewResult(all)
	}
	all, err := s.listWithItems(ctx, in)
	if err != nil {
		return op.Result{}, err
	}
	if in.Deleted {
		if all.Items, err = s.addLocalFiles(ctx, all.Items); err != nil {
			return op.Result{}, err
		}
	}
	return op.NewResult(all.Page(in.Paging))
}

// addLocalFiles adds the files that copies have replaced on this machine, which are in
// its own trash.
func (s *session) addLocalFiles(ctx context.Context, items []ops.TrashedItem) ([]ops.TrashedItem, error) {
	local, err := ops.List.Invoke(ctx, s.local, op.Request{Client: s.client}, ops.ListArgs{Deleted: true, Paging: ops.Everything})
	listed := map[string]bool{}
	for _, item := range items {
		listed[item.ID] = true
	}
	for _, item := range local.Items {
		if !listed[item.ID] {
			items = append(items, item)
		}
	}
	return items, err
}
