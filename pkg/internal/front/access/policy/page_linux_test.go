package policy_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/page"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/tests/rig"
)

// passedTheGate is how a page's call ends once it is allowed, since its VM is stopped.
const passedTheGate = api.CodeWrongState

func newPageWorld(t *testing.T) (*world, viewer.Backend) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"desk"}`)
	w.profile("ask = ['vm_screenshot']")
	return w, page.New(w.agent.client, "first")
}

// reconnect is what a page does each second, and returns the last outcome.
func reconnect(t *testing.T, shown viewer.Backend, want api.Code) (err error) {
	t.Helper()
	for range 3 {
		_, err = shown.Watch(t.Context(), "desk", false)
		expectCode(t, "watching", err, want)
	}
	return err
}

func TestAPagesDenialHoldsAndIsRecordedOnce(t *testing.T) {
	w, shown := newPageWorld(t)
	w.answer(reconnect(t, shown, api.CodeApprovalRequired), false)
	rig.Contains(t, reconnect(t, shown, api.CodeDenied).Error(), "a person refused")
	rig.Equal(t, "requests", len(w.waiting()), 0)
	expectList(t, "the audit trail", w.results("vm_screenshot"), "approval_required", "denied")

	_, err := shown.Watch(t.Context(), "desk", true)
	w.answer(err, true)
	_, err = shown.Watch(t.Context(), "desk", false)
	expectCode(t, "watching once approved", err, passedTheGate)
	// That approval is spent. It has not expired, and nobody has refused.
	_ = reconnect(t, shown, api.CodeApprovalRequired)
}

func TestAPageDoesNotRenewARequestThatHasExpired(t *testing.T) {
	w, shown := newPageWorld(t)
	request := errdefs.From(reconnect(t, shown, api.CodeApprovalRequired)).Approval
	rig.Must(t, os.Remove(filepath.Join(w.host.Home.ApprovalsDir(), request+".json")))
	_ = reconnect(t, shown, api.CodeDenied)
	rig.Equal(t, "requests", len(w.waiting()), 0)

	w.profile("deny = ['vm_screenshot']")
	_ = reconnect(t, shown, api.CodeDenied)
	w.profile("")
	_ = reconnect(t, shown, passedTheGate)
	expectList(t, "the audit trail", w.results("vm_screenshot"), "approval_required", "denied", "wrong_state")
}

func TestAPagesApprovalIsBoundToItsVMAndToThePage(t *testing.T) {
	w, shown := newPageWorld(t)
	w.answer(reconnect(t, shown, api.CodeApprovalRequired), true)
	w.person.do("vm_delete", `{"name":"desk","confirm":true,"purge":true}`)
	w.person.do("vm_create", `{"name":"desk"}`)
	w.answer(reconnect(t, shown, api.CodeApprovalRequired), true)

	next := page.New(w.agent.client, "second")
	_ = reconnect(t, next, api.CodeApprovalRequired)
	rig.Must(t, next.End(t.Context()))
	rig.Equal(t, "requests of a page that has ended", len(w.waiting()), 0)
	_, err := shown.Watch(t.Context(), "desk", false)
	expectCode(t, "the first page", err, passedTheGate)
}
