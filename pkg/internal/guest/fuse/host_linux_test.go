package fuse

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// Each of these changes fails, or shows, if it is made twice or not at all.
func TestAChangeIsMadeOnceWhereverTheStreamBreaks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		root := r.root()
		step := func(change func() error) {
			r.cut.Store(&cut{skip: rapid.IntRange(0, 2).Draw(t, "skip"), afterward: rapid.Bool().Draw(t, "afterward")})
			must(t, change())
		}
		request := func(change func() error) {
			step(func() error {
				_, err := r.call(change)
				return err
			})
		}

		var log uint64
		step(func() error {
			log = r.openFile("log", unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY)
			return nil
		})
		for i := range 4 {
			step(func() error { return r.tryAppend(log, fmt.Sprint(i)) })
		}
		request(func() error { return r.mkdir(root, 0o755, "a") })
		request(func() error { return r.rename(root, root, "a", "b") })
		request(func() error { return r.remove(root, "b", opRmdir) })
		request(func() error { return r.symlink(root, "soft", "log") })
		request(func() error { return r.remove(root, "soft", opUnlink) })
		request(func() error { return r.link(root, root.children["log"], "hard") })
		request(func() error { return r.release(log) })

		r.wantOnHost("hard", "0123")
		entries, err := os.ReadDir(r.dir)
		if err != nil || len(entries) != 2 {
			t.Fatalf("the host has %v (%v), want hard and log", entries, err)
		}
		if len(r.host.pending) > 0 {
			t.Fatalf("changes are still pending: %v", r.host.pending)
		}
	})
}

func TestALostRefusalIsStillARefusal(t *testing.T) {
	r := newRig(t)
	r.putOnHost("taken", "")
	r.cut.Store(&cut{afterward: true})
	if _, err := r.call(func() error { return r.mkdir(r.root(), 0o755, "taken") }); !errors.Is(err, unix.EEXIST) {
		t.Fatalf("got %v, want EEXIST", err)
	}
}
