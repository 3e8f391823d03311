package engine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestOnlyTheFirstCallOfACommandSweeps(t *testing.T) {
	t.Setenv("MIRAGE_HOME", t.TempDir())
	home, err := store.Open()
	rig.Must(t, err)
	local, err := New(Options{})
	rig.Must(t, err)
	staleMark := filepath.Join(home.Dir, "expiry", "0123456789abcdef")
	rig.Must(t, os.WriteFile(staleMark, nil, 0o600))

	_, err = op.Invoke(t.Context(), local, op.Request{AlreadySwept: true}, api.VMList, api.ListArgs{})
	rig.Must(t, err)
	rig.Equal(t, "marks after a later call", len(rig.Glob(t, staleMark)), 1)
	_, err = op.Invoke(t.Context(), local, op.Request{}, api.VMList, api.ListArgs{})
	rig.Must(t, err)
	rig.Equal(t, "marks after a first call", len(rig.Glob(t, staleMark)), 0)
}
