package cli

import (
	"context"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestAFaceCanSpareACallTheSearchForGarbage(t *testing.T) {
	engine := op.CallerFunc(func(_ context.Context, req op.Request) (op.Result, error) {
		rig.Equal(t, "AlreadySwept", req.AlreadySwept, true)
		return op.Result{}, nil
	})
	caller, err := new(app).withCommandOptions(store.Home{}, engine)
	rig.Must(t, err)
	_, err = caller.Call(t.Context(), op.Request{AlreadySwept: true})
	rig.Must(t, err)
}
