package approval

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// writing returns a call that is always the same, but for the content that it would write.
func writing(content string) op.Intent {
	intent := deletion("ann", "task")
	intent.Needs.Review = func(context.Context) (op.Review, error) {
		return op.Review{Digest: content, Summary: "M " + content + "\n", ChangesID: "id-" + content}, nil
	}
	return intent
}

func TestAGrantServesOnlyTheContentThatWasShown(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	first := ask(t, approvals, writing("one"), false)
	rig.Equal(t, "the request of a retry", ask(t, approvals, writing("one"), false), first)
	answer(t, approvals, first, true)

	err := approvals.Spend(t.Context(), writing("two"), nil, false)
	refusal := errdefs.From(err)
	if !strings.Contains(refusal.Message, "different from those that were approved") ||
		!strings.Contains(refusal.Hint, "`mirage diff id-two`") {
		t.Errorf("got %+v", refusal)
	}
	second, err := approvals.Get(refusal.Approval)
	rig.Must(t, err)
	rig.Equal(t, "the review", *second.Review, api.ApprovalReview{
		Digest: "two", Summary: "M two\n", ChangesID: "id-two", DiffCommand: "mirage diff id-two", DiffersFrom: first,
	})

	// The grant was not spent on the other content, and serves its own once.
	rig.Must(t, approvals.Spend(t.Context(), writing("one"), nil, false))
	rig.Equal(t, "the other request is left", approvals.Has(second.ID), false)
	ask(t, approvals, writing("one"), false)
}

func TestNewContentReplacesTheRequestThatWaits(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	first := ask(t, approvals, writing("first"), false)
	for i := range maxPending + 1 {
		ask(t, approvals, writing(fmt.Sprint(i)), false)
	}
	if _, err := approvals.Answer(t.Context(), first, true); !errdefs.Is(err, api.CodeNotFound) {
		t.Errorf("granting what was replaced: %v", err)
	}
	waiting, err := approvals.Waiting()
	rig.Must(t, err)
	rig.Equal(t, "requests that wait", len(waiting), 1)
}

func TestARefusalHoldsForItsContent(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	answer(t, approvals, ask(t, approvals, writing("bad"), false), false)
	ask(t, approvals, writing("mended"), false)
	if err := approvals.Spend(t.Context(), writing("bad"), nil, false); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("got %v, want denied", err)
	}
}

func TestAReviewHoldsNoLock(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	ask(t, approvals, deletion("bob", "web"), false) // makes the folder
	intent := deletion("ann", "task")
	intent.Needs.Review = func(context.Context) (op.Review, error) {
		lock, err := hostfs.TryLock(approvals.dir)
		if err != nil {
			return op.Review{}, err
		}
		return op.Review{}, lock.Close()
	}
	ask(t, approvals, intent, false)
}

func TestACallerWithTooManyRequestsGetsNoReview(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	for i := range maxPending {
		ask(t, approvals, deletion("ann", fmt.Sprint(i)), false)
	}
	intent := deletion("ann", "task")
	intent.Needs.Review = func(context.Context) (op.Review, error) {
		t.Error("the review ran")
		return op.Review{}, nil
	}
	if err := approvals.Spend(t.Context(), intent, nil, false); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyARequestWithAReviewHasTheNewerFormat(t *testing.T) {
	approvals := In(store.Home{Dir: t.TempDir()})
	_, err := hostfs.ReadJSON[Request](approvals.path(ask(t, approvals, deletion("ann", "web"), false)), format)
	rig.Must(t, err)
	_, err = hostfs.ReadJSON[Request](approvals.path(ask(t, approvals, writing("one"), false)), format)
	if !errdefs.Is(err, api.CodeUnsupported) {
		t.Errorf("a reader of the first format got %v", err)
	}
}

func TestASummaryHidesNothingAndIsBounded(t *testing.T) {
	request := Request{Review: &api.ApprovalReview{
		Summary:     "A a\x1b[2K\r\nTo read the patch: true\n",
		DiffCommand: "mirage diff c1",
	}}
	want := []string{`| A a\u001b[2K\u000d`, "| To read the patch: true", "To read the patch: mirage diff c1"}
	if got := request.Changes(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	approvals := In(store.Home{Dir: t.TempDir()})
	intent := deletion("ann", "task")
	intent.Needs.Review = func(context.Context) (op.Review, error) {
		return op.Review{Summary: strings.Repeat("é", maxShown)}, nil
	}
	long, err := approvals.Get(ask(t, approvals, intent, false))
	rig.Must(t, err)
	if summary := long.Review.Summary; len(summary) > maxShown+100 || !strings.HasSuffix(summary, "cut off.)") {
		t.Errorf("the summary has %d bytes", len(summary))
	}
}
