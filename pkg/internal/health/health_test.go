package health_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/health"
)

var errSilent = errors.New("the peer is silent")

// peer answers probes, unless it is frozen.
type peer struct {
	health.Monitor
	probes  atomic.Int32
	excused atomic.Bool

	mu    sync.Mutex
	awake chan struct{}
}

func newPeer() *peer {
	p := &peer{awake: make(chan struct{})}
	close(p.awake)
	p.Interval, p.Timeout = time.Second, 10*time.Second
	p.Failure = func() error { return errSilent }
	p.ExpectsSilence = p.excused.Load
	p.Probe = func() {
		p.probes.Add(1)
		p.mu.Lock()
		awake := p.awake
		p.mu.Unlock()
		<-awake
	}
	return p
}

func (p *peer) freeze() (thaw func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	awake := make(chan struct{})
	p.awake = awake
	return sync.OnceFunc(func() { close(awake) })
}

// withPeer runs a test on a fake clock, and lets the monitor wind down after it.
func withPeer(t *testing.T, test func(*testing.T, *peer)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newPeer())
		time.Sleep(time.Minute)
	})
}

func expect(ctx context.Context, t *testing.T, after time.Duration, want error) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if got := context.Cause(ctx); !errors.Is(got, want) {
		t.Fatalf("after %s: got %v, want %v", after, got, want)
	}
}

func TestLongCallLastsWhileThePeerAnswers(t *testing.T) {
	withPeer(t, func(t *testing.T, p *peer) {
		call, stop := p.Watch(t.Context())
		defer stop()
		expect(call, t, time.Hour, nil)
		thaw := p.freeze()
		defer thaw()
		expect(call, t, 9*time.Second, nil)
		expect(call, t, 3*time.Second, errSilent)
	})
}

func TestLaterCallsFailQuicklyUntilThePeerWakes(t *testing.T) {
	withPeer(t, func(t *testing.T, p *peer) {
		thaw := p.freeze()
		first, stop := p.Watch(t.Context())
		expect(first, t, 12*time.Second, errSilent)
		stop()

		second, stop := p.Watch(t.Context())
		expect(second, t, 2*time.Second, errSilent)
		stop()

		third, stop := p.Watch(t.Context())
		defer stop()
		thaw()
		expect(third, t, time.Minute, nil)
	})
}

func TestExcusedSilenceDoesNotCount(t *testing.T) {
	withPeer(t, func(t *testing.T, p *peer) {
		thaw := p.freeze()
		defer thaw()
		p.excused.Store(true)
		call, stop := p.Watch(t.Context())
		defer stop()
		expect(call, t, time.Hour, nil)
		p.excused.Store(false)
		expect(call, t, 9*time.Second, nil)
		expect(call, t, 2*time.Second, errSilent)
	})
}

func TestShortCallsCostNoProbe(t *testing.T) {
	withPeer(t, func(t *testing.T, p *peer) {
		for range 100 {
			_, stop := p.Watch(t.Context())
			stop()
		}
		time.Sleep(time.Hour)
		if n := p.probes.Load(); n != 0 {
			t.Fatalf("%d probes", n)
		}
	})
}

func TestWaitLeavesStuckWorkBehind(t *testing.T) {
	withPeer(t, func(t *testing.T, p *peer) {
		thaw := p.freeze()
		told := make(chan error, 1)
		err := p.Wait(func(ctx context.Context) error {
			p.Probe()
			told <- context.Cause(ctx)
			return nil
		})
		thaw()
		if later := <-told; !errors.Is(err, errSilent) || !errors.Is(later, errSilent) {
			t.Fatalf("the caller got %v and the work %v", err, later)
		}
	})
}
