package ops

import (
	"context"
	"errors"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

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

func (h *viewerHost) attemptsOn(vmID string) *attempts {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.attempts[vmID] == nil {
		h.attempts[vmID] = &attempts{}
	}
	return h.attempts[vmID]
}

// try makes a page's call, unless that would file a request that nobody has asked for.
func (a *attempts) try(approvals approval.Store, askAgain bool, call func(pageCall) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.request != "" && !approvals.Has(a.request) {
		a.request = ""
		a.refusal = errdefs.New(api.CodeDenied, "the request to watch this screen has expired").WithHint(askAgainHint)
	}
	if askAgain && a.request == "" {
		a.refusal, a.recorded = nil, ""
	}

	err := call(pageCall{asks: a.refusal == nil, records: a.isNews})
	switch {
	case errdefs.Is(err, api.CodeApprovalRequired) && a.refusal != nil:
		return a.refusal
	case errdefs.Is(err, api.CodeApprovalRequired):
		a.request = errdefs.From(err).Approval
	case errors.Is(err, approval.ErrRefused):
		a.request = ""
		a.refusal = errdefs.New(api.CodeDenied, "a person refused to let this page watch the screen").WithHint(askAgainHint)
		return a.refusal
	case err == nil:
		a.request, a.refusal = "", nil
	case !approvals.Has(a.request):
		a.request = "" // the call has spent the approval, and failed afterwards
	}
	return err
}

const askAgainHint = "Press Ask again to file a new request."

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

// watch is a page's hold on the screen of one VM, whatever that is called later.
type watch struct {
	screen.Screen
	host  *viewerHost
	guest *machine.Guest
	vm    op.Target
	// These say that a person's approval began the watching, or the control.
	watchApproved, controlApproved bool
}

func (h *viewerHost) Watch(ctx context.Context, name string, askAgain bool) (viewer.Watch, error) {
	home, err := store.Open()
	if err != nil {
		return nil, err
	}
	var vmID string
	if v, err := home.Find(name); err == nil { // otherwise the call says what the caller may know
		vmID = v.ID
	}
	w := &watch{host: h}
	err = h.attemptsOn(vmID).try(approval.In(home), askAgain, func(p pageCall) error {
		p.as = Screenshot.Info
		return h.withVM(ctx, p, name, func(c *call, v *store.VM) error { return w.open(ctx, c, v) })
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *watch) open(ctx context.Context, c *call, v *store.VM) (err error) {
	w.vm = op.Target{Kind: op.VMTarget, Name: v.Name, ID: v.ID}
	w.watchApproved = c.Grant.Approved
	if w.guest, err = connectLive(ctx, c, v); err != nil {
		return err
	}
	if w.Screen, err = w.guest.Screen(ctx); err != nil {
		_ = w.guest.Close()
	}
	return err
}

// Close also closes the connection that the screen travels on.
func (w *watch) Close() error { return errors.Join(w.Screen.Close(), w.guest.Close()) }

// judge passes a call through the gate and does nothing more. It notes whether that took an approval.
func (w *watch) judge(ctx context.Context, p pageCall, approved *bool) error {
	p.vm = &w.vm
	return w.host.call(ctx, p, w.vm.Name, func(c *call) error {
		*approved = c.Grant.Approved
		return nil
	})
}

func (w *watch) TakeOver(ctx context.Context) error {
	everything := func(error) bool { return true }
	return w.judge(ctx, pageCall{as: Input.Info, need: needRunning, asks: true, records: everything}, &w.controlApproved)
}

func (w *watch) KeepControl(ctx context.Context) error {
	err := w.judge(ctx, pageCall{as: Input.Info, need: needRunning}, &w.controlApproved)
	if err == nil || w.controlApproved && errdefs.Is(err, api.CodeApprovalRequired) {
		return nil // an approval holds for as long as what it began
	}
	// The profile has changed. This records the refusal, or files a request.
	return w.TakeOver(ctx)
}

func (w *watch) KeepWatching(ctx context.Context) error {
	err := w.judge(ctx, pageCall{as: Screenshot.Info, need: needVM}, &w.watchApproved)
	if err == nil || w.watchApproved && errdefs.Is(err, api.CodeApprovalRequired) {
		return nil
	}
	home, err := store.Open()
	if err != nil {
		return err
	}
	return w.host.attemptsOn(w.vm.ID).try(approval.In(home), false, func(p pageCall) error {
		p.as, p.need = Screenshot.Info, needVM
		return w.judge(ctx, p, &w.watchApproved)
	})
}
