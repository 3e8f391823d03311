package agentclient

import (
	"errors"
	"time"
)

// timeoutGrace is how long a guest has to report a command's time-out.
const timeoutGrace = 5 * time.Second

var errOverdue = errors.New("the guest did not report the command's time-out")

// backstop enforces a time-out on a guest that is stuck or hostile. A nil one
// does nothing.
type backstop struct {
	timer *time.Timer
	due   time.Time
}

func newBackstop(timeout time.Duration, cancel func(error)) *backstop {
	if timeout <= 0 {
		return nil
	}
	due := time.Now().Add(timeout).Add(timeoutGrace)
	return &backstop{time.AfterFunc(time.Until(due), func() { cancel(errOverdue) }), due}
}

// excuse does not count the time that wait takes: a command may have ended in
// time, with its last output still queued for a slow reader.
func (b *backstop) excuse(wait func()) {
	if b == nil {
		wait()
		return
	}
	left := time.Until(b.due)
	if left > 0 {
		b.timer.Stop()
	}
	wait()
	if left > 0 {
		b.due = time.Now().Add(left)
		b.timer.Reset(left)
	}
}

func (b *backstop) stop() {
	if b != nil {
		b.timer.Stop()
	}
}
