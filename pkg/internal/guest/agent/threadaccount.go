package agent

import (
	"fmt"
	"os"
	"runtime"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
)

// withAccount calls act on a thread that has only the account's permissions. A server that asks
// who has connected sees that account too. What act does in other goroutines is done as root.
func withAccount(account Account, act func() error) error {
	// The path may lead through a mount, which this process serves.
	defer spareproc.Reserve()()
	if int(account.UID) == os.Geteuid() {
		return act()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		restore, err := switchThreadTo(account)
		if err != nil {
			err = fmt.Errorf("taking the user's permissions: %w", err)
		} else {
			err = act()
		}
		// A thread that stays locked ends with its goroutine, so nothing else ever runs on it.
		if restore() == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
