package approval

import (
	"context"
	"os"
	"slices"
)

// Has reports whether a request waits, or has an answer that is not spent yet.
func (s Store) Has(id string) bool {
	requests, _ := s.current() // what cannot be read grants nothing
	return slices.ContainsFunc(requests, func(request Request) bool { return request.ID == id })
}

// WithdrawPage removes the requests of a viewer's page that has ended, answered or not.
func (s Store) WithdrawPage(ctx context.Context, page string) error {
	requests, err := s.current()
	if err != nil {
		return err
	}
	if len(requests) == 0 {
		return nil // taking the lock would make the folder
	}
	return s.locked(ctx, func(requests []Request) error {
		for _, request := range requests {
			if request.Page != page {
				continue
			}
			if err := os.Remove(s.path(request.ID)); err != nil {
				return err
			}
		}
		return nil
	})
}
