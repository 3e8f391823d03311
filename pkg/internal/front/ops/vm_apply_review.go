package ops

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/diffstat"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/front/workspace/gitbridge"
)

// This file has what a person is shown before approving an apply. The changes are kept in the
// trash, so that the person reads exactly what they approve.

// reviewedRows is how many files or commits a request for approval names.
const reviewedRows = 20

func (p *applyPlan) review(ctx context.Context, c *Call, source openedSource) (op.Review, error) {
	if p.args.Branch != "" {
		return p.reviewBranch(ctx, source)
	}
	changes, err := source.changes(ctx)
	if err != nil {
		return op.Review{}, err
	}
	// Nobody is asked about an apply that would be refused, or would write nothing.
	outcome, err := p.merge(ctx, c, source, changes, true)
	if err != nil {
		return op.Review{}, err
	}
	if outcome.Len() == 0 {
		result, _ := describeApply(c, p, outcome) // With no file to read, this cannot fail.
		return op.Review{}, errdefs.New(api.CodeWrongState, "there is nothing new that may be applied").
			WithHint("%s", strings.Join(append(result.Notices, "See `mirage diff` (vm_diff)."), " "))
	}

	p.reviewed = changes.Digest()
	// An approval to drop the edits in some files does not cover others.
	approved := fmt.Appendf(nil, "%s %q", p.reviewed, outcome.Overruled)
	review := op.Review{Digest: fmt.Sprintf("%x", sha256.Sum256(approved))}
	review.Summary, err = summarizeOutcome(outcome)
	if err != nil {
		return op.Review{}, err
	}
	if source.item != nil {
		review.ChangesID = source.item.ID
		return review, source.item.Renew()
	}
	kept, err := source.Keep(changes, source.vm)
	review.ChangesID = kept.ID
	return review, err
}

func summarizeOutcome(outcome workspace.Outcome) (string, error) {
	files, summary, err := outcome.Describe()
	if err != nil {
		return "", err
	}
	var text strings.Builder
	if len(outcome.Overruled) > 0 {
		fmt.Fprintf(&text, "It is forced, and DROPS YOUR OWN EDITS in %s.\n", op.EnumerateQuoted(outcome.Overruled))
	}
	if err := diffstat.WriteStat(&text, files[:min(len(files), reviewedRows)], summary, false); err != nil {
		return "", err
	}
	var skipped []string
	for _, skip := range outcome.Skipped {
		skipped = append(skipped, skip.Path)
	}
	if len(skipped) > 0 {
		fmt.Fprintf(&text, "The patch also has %s, which will not be written.\n", op.EnumerateQuoted(skipped))
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}

func (p *applyPlan) reviewBranch(ctx context.Context, source openedSource) (op.Review, error) {
	branch, err := gitbridge.FetchBranch(ctx, source.GitPlace(source.agent), p.args.Branch)
	if err != nil {
		return op.Review{}, err
	}
	defer branch.Close()
	files, err := branch.Files(ctx)
	if err != nil {
		return op.Review{}, err
	}
	changes, err := source.ChangesOf(files)
	if err != nil {
		return op.Review{}, err
	}
	kept, err := source.Keep(changes, source.vm)
	if err != nil {
		return op.Review{}, err
	}

	lines := []string{fmt.Sprintf("No working file changes. The branch %s gets these commits:", escape.Name(branch.Name))}
	for _, commit := range branch.Commits[:min(len(branch.Commits), reviewedRows)] {
		lines = append(lines, fmt.Sprintf("%.12s %.100s", commit.ID, escape.Line(commit.Subject)))
	}
	if more := len(branch.Commits) - reviewedRows; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	lines = append(lines, "They change "+op.EnumerateQuoted(branch.ChangedPaths)+".")
	p.reviewed = branch.Digest
	return op.Review{Digest: branch.Digest, Summary: strings.Join(lines, "\n"), ChangesID: kept.ID}, nil
}
