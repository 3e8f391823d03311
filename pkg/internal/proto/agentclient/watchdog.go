package agentclient

import (
	"errors"
	"time"
)

// timeoutGrace is how long a guest has to report a command's time-out.
const timeoutGrace = 5 * time.Second

var errOverdue = errors.New("the guest did not report the command's time-out")

// watchdog enforces a command's time-out on the host, in case the guest is stuck or hostile.
// A nil watchdog does nothing.
type watchdog struct {
	timer *time.Timer
	due   time.Time
}

func newWatchdog(timeout time.Duration, cancel func(error)) *watchdog {
	if timeout <= 0 {
		return nil
	}
	due := time.Now().Add(timeout).Add(timeoutGrace)
	timer := time.AfterFunc(time.Until(due), func() { cancel(errOverdue) })
	return &watchdog{timer: timer, due: due}
}

// pauseDuring stops the clock while wait runs. A command may have ended in time, with its last
// output still queued for a slow reader.
func (w *watchdog) pauseDuring(wait func()) {
	if w == nil {
		wait()
		return
	}
	left := time.Until(w.due)
	if left > 0 {
		w.timer.Stop()
	}
	wait()
	if left > 0 {
		w.due = time.Now().Add(left)
		w.timer.Reset(left)
	}
}

func (w *watchdog) stop() {
	if w != nil {
		w.timer.Stop()
	}
}
