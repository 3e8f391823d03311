package e2b

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// overtake sends a request just before the server's next call of an operation, and holds that
// call back for a moment. It returns a function that waits for the request's reply.
func (s *site) overtake(operation api.Named, route, body string, headers ...string) func() reply {
	replied := make(chan reply, 1)
	var isSent atomic.Bool
	engine := s.person
	s.person = op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		if req.Op == operation.Name() && !isSent.Swap(true) {
			go func() { replied <- s.send(route, body, headers...) }()
			time.Sleep(100 * time.Millisecond)
		}
		return engine.Call(ctx, req)
	})
	s.restart()
	return func() reply { return <-replied }
}

func TestNoRequestWakesASandboxThatIsBeingPaused(t *testing.T) {
	s := newSite(t, "")
	box := s.create(`{"autoPause": true}`)

	// This is the moment between the end of a lease and the supervisor's suspension.
	change := func(timeout int) {
		rig.Must(t, New(s.home, s.person).sandboxes.update(t.Context(), box.SandboxID, func(stored *sandbox) {
			stored.EndAt = time.Now()
			stored.TimeoutS = timeout
		}))
	}
	change(0)
	s.expect(http.StatusBadGateway, "GET /unknown", "", box.envd()...)
	// This is a VM that `mirage start` has given a new lease.
	change(defaultTimeoutS)
	s.expect(http.StatusNotImplemented, "GET /unknown", "", box.envd()...)

	during := s.overtake(api.VMAdjust, "GET /unknown", "", box.envd()...)
	s.expect(http.StatusNoContent, "POST "+box.path()+"/pause", "")
	rig.Equal(t, "a request during the pause", during().status, http.StatusBadGateway)
}

func TestARepeatedRequestMakesOneSandbox(t *testing.T) {
	s := newSite(t, "")
	keyOf := func(owner string) []string { return []string{apiKeyHeader, owner, "Idempotency-Key", "a"} }
	repeated := s.overtake(api.VMCreate, "POST /sandboxes", `{}`, keyOf("ann")...)
	first := s.expect(http.StatusCreated, "POST /sandboxes", `{}`, keyOf("ann")...).body
	rig.Equal(t, "the second answer", repeated().body, first)
	bobs := s.expect(http.StatusCreated, "POST /sandboxes", `{}`, keyOf("bob")...).body
	rig.Equal(t, "bob gets ann's", bobs == first, false)
	rig.Equal(t, "VMs", len(s.vms()), 2)
}
