package service

import (
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// Timing has the delays of a Manager.
type Timing struct {
	// The pause before a restart begins at FirstPause, and doubles up to LongestPause.
	FirstPause, LongestPause time.Duration
	// GoodRun is how long a run must last for the next pause to be the first again.
	GoodRun time.Duration
	// Grace is the time from the stop signal to the kill, and Kill how long that may take.
	Grace, Kill time.Duration
}

// DefaultTiming returns the delays that the documentation states.
func DefaultTiming() Timing {
	return Timing{
		FirstPause:   time.Second,
		LongestPause: 30 * time.Second,
		GoodRun:      10 * time.Second,
		Grace:        vm.ServiceGrace,
		Kill:         3 * time.Second,
	}
}

// StopTimeout is the longest that it takes to stop services.
func (t Timing) StopTimeout() time.Duration { return t.Grace + t.Kill }

// pauseAfter returns the pause that follows that many failures in a row.
func (t Timing) pauseAfter(failures int) time.Duration {
	pause := t.FirstPause
	for ; failures > 1 && pause < t.LongestPause; failures-- {
		pause *= 2
	}
	return min(pause, t.LongestPause)
}
