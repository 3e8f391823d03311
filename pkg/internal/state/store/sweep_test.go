package store_test

import (
	"os"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func expire(r *store.Record) {
	r.Lifetime.TTLSeconds = 1
	r.Lifetime.Expires = time.Now().Add(-time.Second)
}

func wantExpiry(t *testing.T, home store.Home) {
	t.Helper()
	clearAll(t, home.OverdueVMs())
	rig.Equal(t, "VMs", len(home.List()), 0)
	rig.Equal(t, "VMs in the trash", len(home.Trashed()), 1)
	rig.Equal(t, "marks", len(rig.Glob(t, home.Path("expiry", "*"))), 0)
}

func TestASweepKeepsAMarkThatIsNeededAgain(t *testing.T) {
	for name, meanwhile := range map[string]func(*testing.T, store.Home, *store.VM) []store.Garbage{
		"a time to live is set": func(t *testing.T, home store.Home, v *store.VM) []store.Garbage {
			found := home.OverdueVMs()
			rig.Must(t, v.Update(expire))
			return found
		},
		"the VM is recovered": func(t *testing.T, home store.Home, v *store.VM) []store.Garbage {
			rig.Must(t, os.Rename(v.Dir, home.Path("trash", v.ID)))
			found := home.OverdueVMs()
			rig.Must(t, home.Trashed()[0].Update(expire))
			rig.Must(t, os.Rename(home.Path("trash", v.ID), v.Dir))
			return found
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t)
			v := create(t, home, "box")
			rig.Must(t, os.WriteFile(home.Path("expiry", v.ID), nil, 0o600))
			found := meanwhile(t, home, v)
			rig.Equal(t, "stale marks", len(found), 1)
			clearAll(t, found)
			wantExpiry(t, home)
		})
	}
}

func TestSweepsDuringCreatesLoseNoMark(t *testing.T) {
	home := newHome(t)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
			}
			for _, garbage := range home.OverdueVMs() {
				_ = garbage.Clear(t.Context())
			}
		}
	}()
	const count = 20
	for range count {
		_, err := tryCreate(t, home, store.Record{Owner: "agent", Lifetime: store.Lifetime{TTLSeconds: 60}}, "")
		rig.Must(t, err)
	}
	close(stop)
	<-stopped
	rig.Equal(t, "marks", len(rig.Glob(t, home.Path("expiry", "*"))), count)
}

func TestAVMThatLostItsMarkStillExpires(t *testing.T) {
	home := newHome(t)
	v := create(t, home, "box")
	rig.Must(t, v.Update(expire))
	rig.Must(t, os.Remove(home.Path("expiry", v.ID)))
	clearAll(t, home.Garbage(store.Retention{Trash: time.Hour}))
	wantExpiry(t, home)
}

func TestTheLeaseOfACrashedVMRunsOut(t *testing.T) {
	home := newHome(t)
	rig.Must(t, create(t, home, "box").Update(func(r *store.Record) {
		r.Status.State = api.StateRunning // With its claim free, it has crashed.
		r.Lifetime.Lease = store.Lease{Seconds: 1, End: api.LeaseDeletes, Until: time.Now().Add(-time.Second)}
	}))
	wantExpiry(t, home)
}

func TestASweepClearsWhatCrashesLeaveAndNothingElse(t *testing.T) {
	home := newHome(t)
	create(t, home, "kept")
	held, err := home.Stage()
	rig.Must(t, err)
	defer held.Discard()
	run, err := tryCreate(t, home, store.Record{Role: store.Run}, "")
	rig.Must(t, err)
	abandoned, mark, name := home.Path("tmp", "abandoned"), home.Path("expiry", "gone"), home.Path("names", "gone")
	rig.Must(t, os.Mkdir(abandoned, 0o700))
	rig.Must(t, os.WriteFile(mark, nil, 0o600))
	rig.Must(t, os.Symlink("gone", name))
	for _, dir := range []string{abandoned, held.Dir} {
		rig.Must(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour)))
	}

	clearAll(t, home.Garbage(store.Retention{}))
	stays := map[string]bool{held.Dir: true, abandoned: false, mark: false, name: false, run.Dir: false}
	for path, want := range stays {
		rig.Equal(t, path+" is there", exists(path), want)
	}
	rig.Equal(t, "VMs", len(home.List()), 1)
}

func TestTheTrashKeepsAVMForItsRetention(t *testing.T) {
	home := newHome(t)
	rig.Must(t, create(t, home, "box").Trash(t.Context()))
	clearAll(t, home.Garbage(store.Retention{Trash: time.Hour}))
	rig.Equal(t, "in the trash within its time", len(home.Trashed()), 1)
	clearAll(t, home.Garbage(store.Retention{}))
	rig.Equal(t, "in the trash after its time", len(home.Trashed()), 0)
}

func TestASecondRecoverySaysThatTheVMIsBack(t *testing.T) {
	home := newHome(t)
	rig.Must(t, create(t, home, "box").Trash(t.Context()))
	first, second := home.Trashed()[0], home.Trashed()[0]
	rig.Must(t, first.Recover(t.Context(), "box", 0))
	wantError(t, second.Recover(t.Context(), "box", 0), api.CodeNotFound, "has recovered it")
}
