package supervisor

import (
	"context"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestACallThatComesTooLateTellsASuspensionFromAStop(t *testing.T) {
	for want, e := range map[string]ending{"suspended": {memory: &vm.Memory{}}, "stopped": {}} {
		s := &Supervisor{vm: &store.VM{}}
		s.life, s.cancel = context.WithCancelCause(t.Context())
		s.end(e)
		rig.Contains(t, s.checkAlive().Error(), want)
	}
}
