// Package progress lets slow work say how far it is without knowing whether a
// terminal, an MCP client or a job record is listening.
package progress

import (
	"context"
	"sync"
	"time"
)

// Event is the state of one step.
type Event struct {
	Step string `json:"step" desc:"What is being done."`
	// Done and Total count bytes. Total is 0 when the size is unknown.
	Done     int64 `json:"done,omitempty" desc:"Bytes handled so far."`
	Total    int64 `json:"total,omitempty" desc:"Bytes in all, when known."`
	Finished bool  `json:"finished,omitempty" desc:"Whether the step has ended."`
	// Warning comes from WithWarning.
	Warning string `json:"warning,omitempty" desc:"Why it may fail."`
}

// Listener receives events, possibly from several goroutines.
type Listener func(Event)

type listenerKey struct{}

// With returns a context whose steps report to listen.
func With(ctx context.Context, listen Listener) context.Context {
	return context.WithValue(ctx, listenerKey{}, listen)
}

// Report passes on an event that was made elsewhere, such as in another process.
func Report(ctx context.Context, event Event) {
	if listen, ok := ctx.Value(listenerKey{}).(Listener); ok {
		listen(event)
	}
}

const reportInterval = 100 * time.Millisecond

// Step is one named piece of work. As an io.Writer it counts what passes
// through an io.TeeReader or an io.MultiWriter.
type Step struct {
	report Listener

	mu       sync.Mutex
	event    Event
	reported time.Time
}

// Begin starts a step of total bytes, or of unknown size when total is 0.
func Begin(ctx context.Context, step string, total int64) *Step {
	s := &Step{
		report:   func(event Event) { Report(ctx, event) },
		event:    Event{Step: step, Total: total},
		reported: time.Now(),
	}
	s.report(s.event)
	return s
}

// Add records n more bytes.
func (s *Step) Add(n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.event.Done += n
	if time.Since(s.reported) >= reportInterval {
		s.reported = time.Now()
		s.report(s.event)
	}
}

func (s *Step) Write(p []byte) (int, error) {
	s.Add(int64(len(p)))
	return len(p), nil
}

// End finishes the step, whether or not it succeeded.
func (s *Step) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.event.Finished {
		s.event.Finished = true
		s.report(s.event)
	}
}
