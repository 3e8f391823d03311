package engine

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/services"
)

// Attendance says how much of a page's use a person gets to see. What a page fetches by
// itself, again and again, must neither ask them nor fill the audit trail.
type Attendance struct {
	// Asks lets the use file a request for approval, and spend the answer.
	Asks bool
	// Records, if set, chooses the outcomes that go to the audit trail. Otherwise none does.
	Records func(outcome error) bool
}

// RunForPage passes something that a viewer's page does through the pipeline.
func RunForPage(ctx context.Context, client op.Client, use ops.PageUse, attendance Attendance) error {
	svc, err := services.Open(services.Options{})
	if err != nil {
		return err
	}
	steps := pipeline{
		gate:     policy.Gate{Home: svc.Home, Catalog: ops.Catalog(), Unattended: !attendance.Asks},
		recorder: pageRecorder{trail: audit.In(svc.Home, svc.Settings.Audit), records: attendance.Records},
	}
	operation, args := use.Operation()
	_, err = steps.run(ctx, operation, &ops.Call{Services: svc, Op: use.As.Name(), Client: client}, args)
	return err
}

// pageRecorder passes on only what Attendance.Records chooses.
type pageRecorder struct {
	trail   op.Recorder
	records func(outcome error) bool
}

func (r pageRecorder) Begin(intent op.Intent) error {
	if r.records == nil {
		return nil
	}
	return r.trail.Begin(intent)
}

func (r pageRecorder) End(intent op.Intent, result op.Result, outcome error) {
	if r.records != nil && r.records(outcome) {
		r.trail.End(intent, result, outcome)
	}
}
