package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// withBox runs a test on a home with one VM, under a clock that jumps over every wait.
func withBox(t *testing.T, test func(*testing.T, store.Home)) {
	home := newHome(t)
	create(t, home, "box")
	synctest.Test(t, func(t *testing.T) { test(t, home) })
}

func takeTurn(t *testing.T, home store.Home, operation string, urgency store.Urgency) *store.VM {
	t.Helper()
	v := find(t, home, "box")
	end, err := v.TakeTurn(t.Context(), operation, urgency)
	rig.Must(t, err)
	t.Cleanup(end)
	return v
}

func TestAnOperationWaitsForItsTurnAndSeesTheResult(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		first := takeTurn(t, home, "vm_revert", store.InOrder)
		takeTurn(t, first.Home(), "a step of it", store.InOrder)
		time.AfterFunc(30*time.Second, func() {
			_ = first.Update(func(r *store.Record) { r.Config.CPUs = 7 })
			first.EndTurn()
		})
		rig.Equal(t, "CPUs", takeTurn(t, home, "vm_configure", store.InOrder).Config.CPUs, 7)
	})
}

func TestAWaitThatFailsNamesTheOtherOperation(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		first := takeTurn(t, home, "vm_delete", store.InOrder)
		wait := func(ctx context.Context) error {
			_, err := find(t, home, "box").TakeTurn(ctx, "vm_configure", store.InOrder)
			return err
		}
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		wantError(t, wait(cancelled), api.CodeCancelled, "waited for vm_delete")
		wantError(t, wait(t.Context()), api.CodeTimeout, "busy with vm_delete for more than")

		time.AfterFunc(time.Second, func() {
			_ = first.Trash(t.Context())
			first.EndTurn()
		})
		wantError(t, wait(t.Context()), api.CodeNotFound, "deleted while this call waited for vm_delete")
	})
}

func TestAFrozenHolderIsNamedAndOvertaken(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		frozen := takeTurn(t, home, "vm_revert", store.InOrder)
		frozen.EndTurn()
		lock, err := hostfs.TryLock(frozen.Path("turn.lock")) // the turn, without its heartbeat
		rig.Must(t, err)
		defer lock.Close()

		began := time.Now()
		_, err = find(t, home, "box").TakeTurn(t.Context(), "vm_start", store.InOrder)
		wantError(t, err, api.CodeTimeout, "vm_revert", "kill -CONT", "stop --force")
		takeTurn(t, home, "vm_stop with force", store.Forced).EndTurn()
		takeTurn(t, home, "vm_start", store.InOrder)
		rig.Equal(t, "all that took less than 15 s", time.Since(began) < 15*time.Second, true)
	})
}

func TestAnOvertakenOperationCommitsNothingMore(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		slow := takeTurn(t, home, "vm_revert", store.InOrder)
		claim, err := slow.Claim(t.Context())
		rig.Must(t, err)
		defer claim.Close()
		undo, err := slow.UpdateWithUndo(func(r *store.Record) error {
			r.Config.CPUs = 7
			return nil
		})
		rig.Must(t, err)

		forced := takeTurn(t, home, "vm_stop with force", store.Forced)
		release, err := forced.ClaimToEnd(t.Context())
		rig.Must(t, err)
		release()

		const cause = "vm_revert of box was cut short by vm_stop with force"
		wantError(t, slow.Update(func(r *store.Record) { r.Config.CPUs = 8 }), api.CodeWrongState, cause)
		wantError(t, slow.Destroy(t.Context()), api.CodeWrongState, cause)
		_, err = slow.Claim(t.Context())
		wantError(t, err, api.CodeWrongState, cause)
		rig.Must(t, undo())
		rig.Equal(t, "CPUs", find(t, home, "box").Config.CPUs, 0)
	})
}

func TestAForcedOperationNeverWaitsLongForALock(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		v := takeTurn(t, home, "vm_delete with force", store.Forced)
		for _, path := range []string{v.Dir, home.Path("names"), v.Path("claim.lock")} {
			lock, err := hostfs.TryLock(path)
			rig.Must(t, err)
			defer lock.Close()
		}
		began := time.Now()
		// It has overtaken nobody, so the holder of the claim could still commit.
		_, err := v.ClaimToEnd(t.Context())
		wantError(t, err, api.CodeTimeout, "held up by another")
		wantError(t, v.Update(func(*store.Record) {}), api.CodeTimeout, "held up by another")
		rig.Must(t, v.Trash(t.Context()))
		rig.Equal(t, "all that took less than 3 s", time.Since(began) < 3*time.Second, true)
	})
}

func TestNoCallerWaitsForEverForAClaim(t *testing.T) {
	withBox(t, func(t *testing.T, home store.Home) {
		v := find(t, home, "box")
		rig.Must(t, v.Update(func(r *store.Record) { r.Status.State = api.StateCrashed }))
		frozen, err := v.Claim(t.Context())
		rig.Must(t, err)
		defer frozen.Close()

		began := time.Now()
		home.TidyCrashed(t.Context())
		rig.Equal(t, "a sweep passes it by", time.Since(began) < time.Second, true)
		_, err = find(t, home, "box").Claim(t.Context())
		wantError(t, err, api.CodeTimeout, "box is held up by another", "kill -CONT")
	})
}
