package page

import (
	"errors"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/engine"
)

const askAgainHint = "Press Ask again to file a new request."

// attempts is how a page's tries to open one VM's screen have gone. A page tries again
// each second by itself, which must neither ask a person again nor fill the audit trail.
type attempts struct {
	mu sync.Mutex
	// request is the approval that the page waits for.
	request string
	// refusal stands in for a new request until the person at the page asks again.
	refusal error
	// recorded is the failure that the audit trail has last been given.
	recorded string
}

func (p *page) attemptsOn(vmID string) *attempts {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.attempts[vmID] == nil {
		p.attempts[vmID] = &attempts{}
	}
	return p.attempts[vmID]
}

// try makes a page's call. After a refusal, the call files no new request until askAgain.
func (a *attempts) try(approvals approval.Store, askAgain bool, call func(engine.Attendance) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.request != "" && !approvals.Has(a.request) {
		a.request = ""
		a.refusal = errdefs.New(api.CodeDenied, "the request to watch this screen has expired").
			WithHint(askAgainHint)
	}
	if askAgain && a.request == "" {
		a.refusal = nil
		a.recorded = ""
	}

	err := call(engine.Attendance{Asks: a.refusal == nil, Records: a.isNews})
	switch {
	case errdefs.Is(err, api.CodeApprovalRequired) && a.refusal != nil:
		return a.refusal
	case errdefs.Is(err, api.CodeApprovalRequired):
		a.request = errdefs.From(err).Approval
	case errors.Is(err, approval.ErrRefused):
		a.request = ""
		a.refusal = errdefs.New(api.CodeDenied, "a person refused to let this page watch the screen").
			WithHint(askAgainHint)
		return a.refusal
	case err == nil:
		a.request = ""
		a.refusal = nil
	case !approvals.Has(a.request):
		a.request = "" // the call has spent the approval, and failed afterwards
	}
	return err
}

// isNews reports whether an outcome belongs in the audit trail.
func (a *attempts) isNews(outcome error) bool {
	if outcome == nil {
		a.recorded = ""
		return true
	}
	if a.refusal != nil && errdefs.Is(outcome, api.CodeApprovalRequired) {
		return false
	}
	repeated := outcome.Error() == a.recorded
	a.recorded = outcome.Error()
	return !repeated
}
