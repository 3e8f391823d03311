// Package sigstop waits until SIGSTOP has taken effect on Linux.
//
// kill(2) only queues the signal for one thread. The other threads of the process run on
// until that one is scheduled, which on a busy host is long enough to answer a request.
package sigstop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

// Wait returns once no thread of a process can run. procDir is its folder in a procfs.
func Wait(ctx context.Context, procDir string) error {
	for hasLiveThread(procDir) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s has not stopped: %w", procDir, ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// liveState matches a thread that runs or sleeps. One that waits uninterruptibly does not
// count: it will stop before it leaves the kernel.
var liveState = regexp.MustCompile(`(?m)^State:\t[RS]`)

func hasLiveThread(procDir string) bool {
	threads, _ := filepath.Glob(filepath.Join(procDir, "task", "*", "status"))
	for _, thread := range threads {
		status, err := os.ReadFile(thread) // It fails for a thread that has ended.
		if err == nil && liveState.Match(status) {
			return true
		}
	}
	return false
}
