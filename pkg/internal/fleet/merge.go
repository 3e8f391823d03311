package fleet

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/op"
)

// images asks every host for its images, and passes over those that do not answer.
func (s *session) images(ctx context.Context) (all catalog.ImageListResult, err error) {
	answers, errs := onEach(s.hosts, func(host Host) (catalog.ImageListResult, error) {
		return catalog.ImageList.Invoke(ctx, remote{s.Fleet, host}, op.Request{Client: s.client}, catalog.ImageListArgs{Paging: catalog.Everything})
	})
	for i, answer := range answers {
		if errs[i] != nil && !errdefs.Is(errs[i], errdefs.Unavailable) {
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
	in, err := catalog.List.Decode(s.req.Args)
	if err != nil {
		return op.Result{}, err
	}
	if s.req.Op == catalog.ImageList.Name {
		all, err := s.images(ctx)
		if err != nil {
			return op.Result{}, err
		}
		all.Images, all.NextCursor = catalog.Page(all.Images, in.Paging, func(i catalog.Image) string { return i.Name + " " + i.Host })
		return op.NewResult(all)
	}
	all, err := s.list(ctx, in)
	if err != nil {
		return op.Result{}, err
	}
	var result catalog.ListResult
	result.VMs, result.NextCursor = catalog.Page(all, in.Paging, catalog.Summary.SortKey)
	return op.NewResult(result)
}
