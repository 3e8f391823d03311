package page

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// watch is a page's hold on the screen of one VM, whatever that is called later.
type watch struct {
	screen.Screen
	page         *page
	guest        *machine.Guest
	vmName, vmID string
	// These say that a person's approval began the watching, or the control.
	watchApproved, controlApproved bool
}

func (p *page) Watch(ctx context.Context, name string, askAgain bool) (viewer.Watch, error) {
	home, err := store.Open()
	if err != nil {
		return nil, err
	}
	// Whether the caller may know of the VM is for the gate to say.
	var vmID string
	if v, err := home.Find(name); err == nil {
		vmID = v.ID
	}
	w := &watch{page: p}
	open := ops.PageUse{
		As:   api.VMScreenshot,
		VM:   name,
		Work: func(c *ops.Call, v *store.VM) error { return w.open(ctx, c, v) },
	}
	err = p.attemptsOn(vmID).try(approval.In(home), askAgain, func(attendance engine.Attendance) error {
		return p.run(ctx, open, attendance)
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (w *watch) open(ctx context.Context, c *ops.Call, v *store.VM) (err error) {
	w.vmName = v.Name
	w.vmID = v.ID
	w.watchApproved = c.Grant.Approved
	w.guest, err = connectWithoutWaking(ctx, c, v)
	if err != nil {
		return err
	}
	w.Screen, err = w.guest.Screen(ctx)
	if err != nil {
		_ = w.guest.Close()
	}
	return err
}

// Close also closes the connection that the screen travels on.
func (w *watch) Close() error { return errors.Join(w.Screen.Close(), w.guest.Close()) }

// judge passes a use through the gate and does nothing more. It notes whether that took an
// approval.
func (w *watch) judge(
	ctx context.Context, use ops.PageUse, attendance engine.Attendance, approved *bool,
) error {
	use.VM = w.vmName
	use.VMID = w.vmID
	use.Work = func(c *ops.Call, _ *store.VM) error {
		*approved = c.Grant.Approved
		return nil
	}
	return w.page.run(ctx, use, attendance)
}

func (w *watch) judgeControl(ctx context.Context, attendance engine.Attendance) error {
	return w.judge(ctx, ops.PageUse{As: api.VMInput, UsesGuest: true}, attendance, &w.controlApproved)
}

func (w *watch) judgeWatching(ctx context.Context, attendance engine.Attendance) error {
	return w.judge(ctx, ops.PageUse{As: api.VMScreenshot}, attendance, &w.watchApproved)
}

func (w *watch) TakeOver(ctx context.Context) error {
	everything := func(error) bool { return true }
	return w.judgeControl(ctx, engine.Attendance{Asks: true, Records: everything})
}

func (w *watch) KeepControl(ctx context.Context) error {
	err := w.judgeControl(ctx, engine.Attendance{})
	// An approval holds for as long as what it began.
	if err == nil || w.controlApproved && errdefs.Is(err, api.CodeApprovalRequired) {
		return nil
	}
	// The profile has changed. This records the refusal, or files a request.
	return w.TakeOver(ctx)
}

func (w *watch) KeepWatching(ctx context.Context) error {
	err := w.judgeWatching(ctx, engine.Attendance{})
	if err == nil || w.watchApproved && errdefs.Is(err, api.CodeApprovalRequired) {
		return nil
	}
	home, err := store.Open()
	if err != nil {
		return err
	}
	return w.page.attemptsOn(w.vmID).try(approval.In(home), false, func(attendance engine.Attendance) error {
		return w.judgeWatching(ctx, attendance)
	})
}
