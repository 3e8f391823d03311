package ops

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

type faultyRouter struct{}

func (faultyRouter) Call(context.Context, op.Request) (op.Result, error) { panic("private") }

func TestAPanicIsAnInternalErrorOnRecord(t *testing.T) {
	home := t.TempDir()
	t.Setenv("MIRAGE_HOME", home)
	core, logs := observer.New(zap.InfoLevel)
	t.Cleanup(zap.ReplaceGlobals(zap.New(core, zap.AddStacktrace(zap.DPanicLevel))))
	faulty := &def[struct{}, struct{}]{
		Info: op.Info{Name: "faulty", Effect: op.Change},
		Run:  func(context.Context, *call, struct{}) (struct{}, error) { panic("private") },
	}
	for _, router := range []Router{
		func(local op.Caller) op.Caller { return local.(pipeline).with(faulty) },
		func(op.Caller) op.Caller { return faultyRouter{} },
	} {
		worker, err := ForServer(router)
		if err != nil {
			t.Fatal(err)
		}
		_, err = faulty.Invoke(t.Context(), worker, op.Request{}, struct{}{})
		worker.Close()
		if !errdefs.Is(err, api.CodeInternal) || strings.Contains(err.Error(), "private") {
			t.Errorf("got %v", err)
		}
	}
	if logged := logs.FilterMessage("panic").All(); len(logged) != 2 || !strings.Contains(logged[0].Stack, "contain_test.go") {
		t.Errorf("the log has %v", logged)
	}
	var results []string
	err := audit.In(store.Home{Dir: home}, config.Audit{}).Each(audit.Query{}, func(entry audit.Entry) error {
		results = append(results, entry.Result)
		return nil
	})
	if err != nil || strings.Join(results, " ") != "internal" {
		t.Errorf("the trail has %v: %v", results, err)
	}
}
