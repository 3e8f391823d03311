package agent

import (
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestGoroutinePoolRunsAnyAmountAtOnceAndKeepsFew(t *testing.T) {
	const count = 10 * maxIdleGoroutines
	pool := goroutinePool{work: make(chan func())}
	// The second round finds some goroutines idle, and needs more.
	for range 2 {
		var started, ended sync.WaitGroup
		started.Add(count)
		ended.Add(count)
		for range count {
			pool.Go(func() {
				defer ended.Done()
				started.Done()
				started.Wait()
			})
		}
		ended.Wait()
		rig.Eventually(t, "only a few wait for work", func() bool {
			return pool.idle.Load() == maxIdleGoroutines
		})
	}
}
