package approval

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// This file binds a request to the changes that its call would write, and shows them.

// addReview has the call fix and describe its changes.
func (s Store) addReview(ctx context.Context, wanted *Request, reviewer op.Reviewer) error {
	// A review reads from the guest and keeps what it read. A call that would be refused
	// afterwards must not cause that.
	requests, err := s.current()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(requests, wanted.sameCall) {
		if err := checkRoom(*wanted, requests); err != nil {
			return err
		}
	}

	review, err := reviewer(ctx)
	if err != nil {
		return err
	}
	if len(review.Summary) > maxShown {
		review.Summary = strings.ToValidUTF8(review.Summary[:maxShown], "") + "\n(The rest is cut off.)"
	}
	wanted.Format = reviewFormat
	wanted.Review = &api.ApprovalReview{Digest: review.Digest, Summary: review.Summary}
	if review.ChangesID != "" {
		wanted.Review.ChangesID = review.ChangesID
		wanted.Review.DiffCommand = "mirage diff " + review.ChangesID
	}
	return nil
}

// contentDigest is empty for a request without a review.
func (r Request) contentDigest() string {
	if r.Review == nil {
		return ""
	}
	return r.Review.Digest
}

// Changes returns the lines that show what the call would write, if it has a review. The
// summary's lines have a margin, so that a file's name cannot pass for Mirage's own words.
func (r Request) Changes() (lines []string) {
	if r.Review == nil {
		return nil
	}
	for line := range strings.Lines(r.Review.Summary) {
		lines = append(lines, "| "+escapeInvisible(strings.TrimSuffix(line, "\n")))
	}
	if r.Review.DiffCommand != "" {
		lines = append(lines, "To read the patch: "+escapeInvisible(r.Review.DiffCommand))
	}
	return lines
}
