package service

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// TestMain reaps orphans, as a guest's init does. The init of a container may not, and the
// agent would then wait for them to end.
func TestMain(m *testing.M) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Without it the tests are only slower.
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			reapOrphans()
		}
	}()
	m.Run()
}

// reapOrphans leaves alone the leaders of sessions, for which the agent waits.
func reapOrphans() {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(word)
			ownSession, _ := unix.Getsid(0)
			if session, err := unix.Getsid(pid); err == nil && session != pid && session != ownSession {
				_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
			}
		}
	}
}
