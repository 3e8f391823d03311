package fileserver

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

func TestAGateWaitsForEveryRequestInside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate Gate
		check(t, gate.enter(t.Context()))
		gate.countChange()
		check(t, gate.enter(t.Context()))
		gate.leave()
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := gate.Close(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with a request inside: got %v", err)
		}
		time.AfterFunc(time.Second, gate.leave)
		check(t, gate.Close(t.Context()))
		if gate.Changes() != 1 {
			t.Fatalf("%d changes, want 1", gate.Changes())
		}
	})
}

func TestARequestAtAClosedGateIsAdmittedLaterOrNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate Gate
		check(t, gate.Close(t.Context()))
		withdrawn, withdraw := context.WithCancel(t.Context())
		results := make(chan error, 2)
		for _, ctx := range []context.Context{t.Context(), withdrawn} {
			go func() { results <- gate.enter(ctx) }()
		}
		synctest.Wait()
		if len(results) > 0 {
			t.Fatal("a request passed the closed gate")
		}
		withdraw()
		gate.Open()
		if err := errors.Join(<-results, <-results); !errors.Is(err, context.Canceled) || gate.inside != 1 {
			t.Fatalf("got %v and %d inside, want one of each outcome", err, gate.inside)
		}
	})
}

func TestAJournalKeepsOnlyTheLatestChanges(t *testing.T) {
	var journal Journal
	for id := range uint32(1001) {
		journal.record(remotefs.Request{ID: id}, remotefs.Reply{})
		journal.record(remotefs.Request{}, remotefs.Reply{})
	}
	outcomes := journal.Outcomes()
	if len(outcomes) != remotefs.MaxOutcomes || outcomes[0].ID != 1001-remotefs.MaxOutcomes {
		t.Fatalf("got %d outcomes from %d on", len(outcomes), outcomes[0].ID)
	}
}
