package engine

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// journal is a gate, a recorder and an operation, which notes what happens to a call in order.
type journal struct {
	ops.Operation
	events []string
	// failing is the step that fails, and panicking the one that panics.
	failing, panicking string
}

func newJournal(t *testing.T) *journal {
	operation, err := ops.Find(api.VMPause.Name())
	rig.Must(t, err)
	return &journal{Operation: operation}
}

func (j *journal) note(step string) error {
	j.events = append(j.events, step)
	if step == j.panicking {
		panic("private")
	}
	if step == j.failing {
		return errors.New(step + " failed")
	}
	return nil
}

func (j *journal) Admit(op.Client, op.Description) (op.Scope, error) {
	return op.Scope{}, j.note("admit")
}

func (j *journal) Resolve(context.Context, *ops.Call, json.RawMessage) (ops.Resolved, error) {
	run := func(context.Context) (op.Result, error) { return op.Result{}, j.note("run") }
	return ops.Resolved{Needs: op.Needs{VMs: []string{"box"}}, Run: run}, j.note("resolve")
}

func (j *journal) Authorize(_ context.Context, intent op.Intent) (op.Grant, error) {
	release := func() { _ = j.note("release") }
	return op.Grant{Release: release}, j.note("authorize " + intent.Needs.VMs[0])
}

func (j *journal) Begin(op.Intent) error           { return j.note("begin") }
func (j *journal) End(op.Intent, op.Result, error) { _ = j.note("end") }

func TestNothingRunsUnauthorizedOrUnrecorded(t *testing.T) {
	for failing, want := range map[string]string{
		"":              "admit, resolve, authorize box, begin, run, release, end",
		"admit":         "admit, end",
		"resolve":       "admit, resolve, end",
		"authorize box": "admit, resolve, authorize box, end",
		"begin":         "admit, resolve, authorize box, begin, release, end",
		"run":           "admit, resolve, authorize box, begin, run, release, end",
	} {
		j := newJournal(t)
		j.failing = failing
		_, err := pipeline{gate: j, recorder: j}.run(t.Context(), j, &ops.Call{}, nil)
		rig.Equal(t, "the steps", strings.Join(j.events, ", "), want)
		rig.Equal(t, "it failed", err != nil, failing != "")
	}
}

func TestAPanicIsAnInternalErrorOnRecord(t *testing.T) {
	home := store.Home{Dir: t.TempDir()}
	t.Setenv("MIRAGE_HOME", home.Dir)
	core, logs := observer.New(zap.InfoLevel)
	t.Cleanup(zap.ReplaceGlobals(zap.New(core, zap.AddStacktrace(zap.DPanicLevel))))
	e, err := New(Options{})
	rig.Must(t, err)
	faulty := newJournal(t)
	faulty.panicking = "run"

	_, err = e.runHere(t.Context(), nil, faulty, op.Request{})
	if !errdefs.Is(err, api.CodeInternal) || strings.Contains(err.Error(), "private") {
		t.Errorf("a panic in the pipeline gave %v", err)
	}
	// A router without its Nomad panics outside the pipeline.
	e.router = &fleet.Router{}
	_, err = e.Call(t.Context(), op.Request{Op: api.VMPause.Name()})
	if !errdefs.Is(err, api.CodeInternal) {
		t.Errorf("a panic in the router gave %v", err)
	}

	logged := logs.FilterMessage("panic").All()
	if len(logged) != 2 || !strings.Contains(logged[0].Stack, "pipeline_test.go") {
		t.Errorf("the log has %v", logged)
	}
	var results []string
	rig.Must(t, audit.In(home, config.Audit{}).Each(audit.Query{}, func(entry audit.Entry) error {
		results = append(results, entry.Result)
		return nil
	}))
	rig.Equal(t, "the trail", strings.Join(results, " "), "internal")
}
