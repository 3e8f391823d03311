package warm

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Helper starts a helper VM that has disks attached, from a template where the host can save
// one. The template is booted with the record blank, whose disks are empty and as large.
func (s *Service) Helper(ctx context.Context, source machine.Base, record, blank store.Record) (*Scratch, error) {
	template, err := s.template(ctx, source, blank)
	if _, unsaved := errors.AsType[*saveError](err); unsaved {
		return s.start(ctx, source, record, nil)
	}
	if err != nil {
		return nil, err
	}
	return s.start(ctx, template, record, nil)
}
