// Package engine is the one way in for every call, whichever face it comes from. A call
// becomes a job, is routed if there is a fleet, and then passes the pipeline on the host
// that runs it.
package engine

import (
	"context"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Options say what kind of process an engine serves.
type Options struct {
	// DetachAfter is how long a call may block before it is answered with a job. With zero,
	// a call takes as long as it takes.
	DetachAfter time.Duration
	// KeepsSpares is for a process that lives long enough to have VMs ready for later runs.
	KeepsSpares bool
	// UsesFleet sends calls to other hosts, if a fleet is configured.
	UsesFleet bool
}

// Engine is the op.Caller that does the work in this process.
type Engine struct {
	jobs        *job.Runner
	connections control.Pool
	// spares is nil unless the engine keeps some, and router unless there is a fleet.
	spares *warm.Spares
	router *fleet.Router
}

// New returns an engine for the home that the environment names.
func New(options Options) (*Engine, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	e := &Engine{jobs: &job.Runner{Folder: job.Folder(home.JobsDir()), DetachAfter: options.DetachAfter}}
	if options.KeepsSpares {
		e.spares = &warm.Spares{}
	}
	if options.UsesFleet && fleet.Configured(home) {
		e.router = fleet.NewRouter(home)
	}
	return e, nil
}

// Catalog describes the operations. In a fleet, most of them take the argument host too.
func Catalog(home store.Home) op.Catalog {
	if fleet.Configured(home) {
		return fleet.WithHostArgument(ops.Catalog())
	}
	return ops.Catalog()
}

// Close ends the spares, and returns when the jobs have ended.
func (e *Engine) Close() {
	if e.spares != nil {
		e.spares.Close()
	}
	e.jobs.Wait()
	e.connections.Close()
}

// Call runs one request.
func (e *Engine) Call(ctx context.Context, req op.Request) (op.Result, error) {
	return e.jobs.Run(ctx, req, e.dispatch)
}

// dispatch is the work of a job. It outlives a panic, and logs Mirage's own faults.
func (e *Engine) dispatch(ctx context.Context, j *job.Job, req op.Request) (result op.Result, err error) {
	defer panics.Recover(&err)
	result, err = e.route(ctx, j, req)
	if errdefs.Is(err, api.CodeInternal) {
		zap.L().Error("internal error",
			zap.String("op", req.Op), zap.String("caller", req.Client.Name), zap.Error(err))
	}
	return result, err
}

func (e *Engine) route(ctx context.Context, j *job.Job, req op.Request) (op.Result, error) {
	operation, err := ops.Find(req.Op)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	if e.router == nil {
		return e.runHere(ctx, j, operation, req)
	}
	return e.router.Route(ctx, operation, req, thisFront{engine: e, job: j, operation: operation})
}

// thisFront is this machine, as a fleet's router sees it during one call.
type thisFront struct {
	engine    *Engine
	job       *job.Job
	operation ops.Operation
}

func (f thisFront) Call(ctx context.Context, req op.Request) (op.Result, error) {
	operation, err := ops.Find(req.Op)
	if err != nil {
		return op.Result{}, err
	}
	return f.engine.runHere(ctx, f.job, operation, req)
}

func (f thisFront) Relay(ctx context.Context, host op.Remote, req op.Request) (op.Result, error) {
	return f.operation.Relay(ctx, ops.Relay{
		Request: req,
		Job:     f.job,
		Host:    host,
		RunHere: func(ctx context.Context, half ops.Operation) (op.Result, error) {
			return f.engine.runHere(ctx, f.job, half, req)
		},
	})
}

// runHere reads the settings anew for each call, so that a change needs no restart.
// Every error that it returns is an *api.Error.
func (e *Engine) runHere(
	ctx context.Context, j *job.Job, operation ops.Operation, req op.Request,
) (op.Result, error) {
	options := services.Options{Spares: e.spares, Connections: &e.connections, Maker: req.Client.Maker()}
	if req.Front != nil {
		options.Admission = req.Front.Admit
	}
	svc, err := services.Open(options)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	if !req.AlreadySwept && !operation.Facts().ReportsGarbage {
		notices := svc.Sweeper.Sweep(ctx)
		if len(notices) > 0 && req.Client.IsPerson() {
			progress.Begin(progress.WithWarning(ctx, strings.Join(notices, " ")), "Tidying up", 0).End()
		}
	}
	// The trail follows the open folder, since the home can be moved during a long call.
	home, err := os.Open(svc.Home.Dir)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	defer home.Close()
	trail := audit.In(svc.Home, svc.Settings.Audit).Following(home)

	call := &ops.Call{
		Services:   svc,
		Op:         req.Op,
		Client:     req.Client,
		Streams:    req.Streams,
		Job:        j,
		Engine:     e.callerWithin(req),
		Front:      req.Front,
		FrontFiles: req.FrontFiles,
	}
	gate := policy.Gate{Home: svc.Home, Catalog: ops.Catalog(), Recorder: trail}
	return pipeline{gate: gate, recorder: trail}.run(ctx, operation, call, req.Args)
}

// callerWithin returns a caller for the calls that make up another. It waits for each.
func (e *Engine) callerWithin(outer op.Request) op.Caller {
	waiting := &job.Runner{Folder: e.jobs.Folder}
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		req.Host = outer.Host
		req.Front = outer.Front
		return waiting.Run(ctx, req, e.dispatch)
	})
}
