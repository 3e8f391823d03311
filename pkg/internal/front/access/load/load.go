// Package load bounds what one caller can have a server do at once, so that it cannot crowd
// out another. All of a server's faces share one Tracker.
package load

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Limits hold for each caller.
type Limits struct {
	MessageSize int
	// Requests and Bytes count the requests that are not yet answered.
	Requests, Bytes int
	// Of those, this many calls run, and the others wait up to QueueTime for their turn.
	Running   int
	QueueTime time.Duration
}

// DefaultLimits returns the limits that the docs state.
func DefaultLimits() Limits {
	return Limits{
		MessageSize: 32 << 20,
		Requests:    1000,
		Bytes:       128 << 20,
		Running:     256,
		QueueTime:   10 * time.Second,
	}
}

// Tracker keeps each caller within the limits.
type Tracker struct {
	Limits

	mu      sync.Mutex
	callers map[string]*callerLoad
}

// NewTracker returns a tracker that has no callers yet.
func NewTracker(limits Limits) *Tracker {
	return &Tracker{Limits: limits, callers: map[string]*callerLoad{}}
}

type callerLoad struct {
	// messages counts all that are held, and requests those that were admitted as such.
	messages, requests, bytes int
	running                   chan struct{}
}

// Held counts, for all callers, the messages that have not been released, and the requests among them.
func (t *Tracker) Held() (messages, requests int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, caller := range t.callers {
		messages += caller.messages
		requests += caller.requests
	}
	return messages, requests
}

// Message is a request from its first byte until its answer.
type Message struct {
	tracker *Tracker
	owner   string
	caller  *callerLoad

	text []byte
	// refusal says why the text was not kept.
	refusal error
	counted bool
}

// Receive returns an empty message, which must be released.
func (t *Tracker) Receive(owner string) *Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	caller := t.callers[owner]
	if caller == nil {
		caller = &callerLoad{running: make(chan struct{}, t.Running)}
		t.callers[owner] = caller
	}
	caller.messages++
	return &Message{tracker: t, owner: owner, caller: caller}
}

// Write adds to the message. Past a limit it drops the text and still succeeds, because
// the transport has to read on to where the next message begins.
func (m *Message) Write(chunk []byte) (int, error) {
	if m.refusal != nil {
		return len(chunk), nil
	}
	m.tracker.mu.Lock()
	defer m.tracker.mu.Unlock()
	switch {
	case len(m.text)+len(chunk) > m.tracker.MessageSize:
		m.refusal = errdefs.New(api.CodeLimitExceeded, "the message is longer than %s",
			vm.FormatBytes(int64(m.tracker.MessageSize))).
			WithHint("Nothing was done. Send a large file with file_copy, or in several calls.")
	case m.caller.bytes+len(chunk) > m.tracker.Bytes:
		m.refusal = errBusy("your requests under way hold %s", vm.FormatBytes(int64(m.tracker.Bytes)))
	default:
		m.text = append(m.text, chunk...)
		m.caller.bytes += len(chunk)
		return len(chunk), nil
	}
	m.caller.bytes -= len(m.text)
	m.text = nil
	return len(chunk), nil
}

// Text returns what has been written, or nil once that has passed a limit.
func (m *Message) Text() []byte { return m.text }

// Admit says whether a message that has been read to its end may be handled. Only requests
// count against the limit. A cancellation or a person's answer must get through, since it
// ends a request.
func (m *Message) Admit(isRequest bool) error {
	err := m.admit(isRequest)
	if err != nil {
		zap.L().Warn("refused a message", zap.String("caller", m.owner), zap.Error(err))
	}
	return err
}

func (m *Message) admit(isRequest bool) error {
	m.tracker.mu.Lock()
	defer m.tracker.mu.Unlock()
	if m.refusal != nil || !isRequest {
		return m.refusal
	}
	if m.caller.requests >= m.tracker.Requests {
		return errBusy("you have %d requests under way", m.tracker.Requests)
	}
	m.caller.requests++
	m.counted = true
	return nil
}

// Release gives back what the message has counted for.
func (m *Message) Release() {
	m.tracker.mu.Lock()
	defer m.tracker.mu.Unlock()
	m.caller.bytes -= len(m.text)
	if m.counted {
		m.caller.requests--
	}
	m.caller.messages--
	if m.caller.messages == 0 {
		delete(m.tracker.callers, m.owner)
	}
}

func errBusy(format string, args ...any) error {
	err := errdefs.New(api.CodeLimitExceeded, format, args...).
		WithHint("Nothing was done. Repeat the call when others have been answered.")
	err.Retryable = true
	return err
}

// Queue returns a caller whose calls wait for their turn. It logs how each has ended, but not
// the error's message, which may quote an argument.
func (t *Tracker) Queue(next op.Caller) op.Caller {
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		began := time.Now()
		result, err := t.callInTurn(ctx, next, req)
		outcome := "ok"
		if err != nil {
			outcome = string(errdefs.From(err).Code)
		}
		zap.L().Info("call", zap.String("op", req.Op), zap.String("caller", req.Client.Owner()),
			zap.String("result", outcome), zap.Duration("took", time.Since(began)))
		return result, err
	})
}

func (t *Tracker) callInTurn(ctx context.Context, next op.Caller, req op.Request) (op.Result, error) {
	// A stream may stay open for hours, and would keep out the very call that ends it.
	// Its request still counts.
	if req.Streams.TakesOutput() || req.Streams.HasInput() {
		return next.Call(ctx, req)
	}
	held := t.Receive(req.Client.Owner())
	defer held.Release()
	select {
	case held.caller.running <- struct{}{}:
		defer func() { <-held.caller.running }()
		return next.Call(ctx, req)
	case <-ctx.Done():
		return op.Result{}, ctx.Err()
	case <-time.After(t.QueueTime):
		return op.Result{}, errBusy("%d of your calls are running, and this one waited %s for its turn",
			t.Running, t.QueueTime)
	}
}
