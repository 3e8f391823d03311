package approval

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func deletion(caller, name string) op.Intent {
	return op.Intent{
		Op:     op.Facts{Name: "vm_delete"},
		Client: op.Client{Name: caller, Profile: "careful"},
		Args:   fmt.Appendf(nil, `{"name":%q}`, name),
	}
}

// ask makes a call that must end in a request, and returns its id.
func ask(t *testing.T, store Store, intent op.Intent, hostOnly bool) string {
	t.Helper()
	err := store.Spend(t.Context(), intent, nil, hostOnly)
	if !errdefs.Is(err, api.CodeApprovalRequired) {
		t.Fatalf("got %v, want a request for approval", err)
	}
	return errdefs.From(err).Approval
}

func answer(t *testing.T, store Store, id string, granted bool) {
	t.Helper()
	if _, err := store.Answer(t.Context(), id, granted); err != nil {
		t.Fatal(err)
	}
}

func TestApprovalIsBoundToItsCallAndSpentOnce(t *testing.T) {
	store, call := In(store.Home{Dir: t.TempDir()}), deletion("ann", "web")
	id := ask(t, store, call, false)
	if again := ask(t, store, call, false); again != id {
		t.Errorf("a retry filed %s beside %s", again, id)
	}
	answer(t, store, id, true)

	moved := call
	moved.Needs.Writes = []string{"/elsewhere"}
	for _, other := range []op.Intent{deletion("ann", "db"), deletion("bob", "web"), moved} {
		ask(t, store, other, false)
	}

	var passed atomic.Int32
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			if store.Spend(t.Context(), call, nil, false) == nil {
				passed.Add(1)
			}
		})
	}
	calls.Wait()
	if passed.Load() != 1 {
		t.Errorf("%d calls ran on one approval", passed.Load())
	}
	if err := store.AnswerThrough(t.Context(), call.Client, id, true); !errdefs.Is(err, api.CodeNotFound) {
		t.Errorf("replayed answer: %v", err)
	}
}

func TestApprovalExpires(t *testing.T) {
	store, call := In(store.Home{Dir: t.TempDir()}), deletion("ann", "web")
	answer(t, store, ask(t, store, call, false), true)
	store.now = func() time.Time { return time.Now().Add(Lifetime + time.Second) }
	ask(t, store, call, false)
}

func TestRefusalCannotBeOverturnedByTheClient(t *testing.T) {
	store, call := In(store.Home{Dir: t.TempDir()}), deletion("ann", "web")
	id := ask(t, store, call, false)
	answer(t, store, id, false)
	if store.AnswerThrough(t.Context(), call.Client, id, true) == nil {
		t.Error("the client answered again")
	}
	if err := store.Spend(t.Context(), call, nil, false); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("got %v, want denied", err)
	}
}

func TestWhoMayAnswer(t *testing.T) {
	store, call := In(store.Home{Dir: t.TempDir()}), deletion("ann", "web")
	if store.AnswerThrough(t.Context(), deletion("bob", "").Client, ask(t, store, call, false), true) == nil {
		t.Error("another caller answered")
	}
	if store.AnswerThrough(t.Context(), call.Client, ask(t, store, deletion("ann", "db"), true), true) == nil {
		t.Error("a client answered what only the host may")
	}
}

func TestPendingRequestsAreBounded(t *testing.T) {
	store := In(store.Home{Dir: t.TempDir()})
	for i := range maxPending {
		ask(t, store, deletion("ann", fmt.Sprint(i)), false)
	}
	if err := store.Spend(t.Context(), deletion("ann", "more"), nil, false); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("got %v", err)
	}
	ask(t, store, deletion("bob", "web"), false)
}

func TestCallHidesNothing(t *testing.T) {
	request := Request{Op: "vm_exec", Args: []byte("{\n \"command\": \"a && b\\u001b[2K\u202e \\\\u0026\"}")}
	if got, want := request.Call(), `vm_exec {"command":"a && b\u001b[2K\u202e \\u0026"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
