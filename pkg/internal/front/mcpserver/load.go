package mcpserver

import (
	"context"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// limits bound what one caller can have a server do at once.
type limits struct {
	messageSize int
	// requests and bytes count the requests that are not yet answered.
	requests, bytes int
	// Of those, this many calls run, and the others wait up to queueTime for their turn.
	running   int
	queueTime time.Duration
}

var defaultLimits = limits{
	messageSize: 32 << 20,
	requests:    1000,
	bytes:       128 << 20,
	running:     100,
	queueTime:   10 * time.Second,
}

// load keeps each caller within the limits, so that one cannot crowd out another.
type load struct {
	limits

	mu      sync.Mutex
	callers map[string]*callerLoad
}

type callerLoad struct {
	// messages counts all that are held, and requests those that were admitted as such.
	messages, requests, bytes int
	running                   chan struct{}
}

// message is a request from its first byte until its answer.
type message struct {
	load   *load
	owner  string
	caller *callerLoad

	text    []byte
	scanner envelopeScanner
	// refusal says why the text was not kept.
	refusal error
	counted bool
}

// receive returns an empty message, which must be released.
func (l *load) receive(owner string) *message {
	l.mu.Lock()
	defer l.mu.Unlock()
	caller := l.callers[owner]
	if caller == nil {
		caller = &callerLoad{running: make(chan struct{}, l.running)}
		l.callers[owner] = caller
	}
	caller.messages++
	return &message{load: l, owner: owner, caller: caller}
}

// Write adds to the message. Past a limit it drops the text and still succeeds, because
// the transport has to read on to where the next message begins.
func (m *message) Write(chunk []byte) (int, error) {
	m.scanner.scan(chunk)
	if m.refusal != nil {
		return len(chunk), nil
	}
	m.load.mu.Lock()
	defer m.load.mu.Unlock()
	switch {
	case len(m.text)+len(chunk) > m.load.messageSize:
		m.refusal = errdefs.New(api.CodeLimitExceeded, "the message is longer than %s",
			vm.FormatBytes(int64(m.load.messageSize))).
			WithHint("Nothing was done. Send a large file with file_copy, or in several calls.")
	case m.caller.bytes+len(chunk) > m.load.bytes:
		m.refusal = errBusy("your requests under way hold %s", vm.FormatBytes(int64(m.load.bytes)))
	default:
		m.text = append(m.text, chunk...)
		m.caller.bytes += len(chunk)
		return len(chunk), nil
	}
	m.caller.bytes -= len(m.text)
	m.text = nil
	return len(chunk), nil
}

// envelope returns the id and method of a message that has been read to its end. If the top
// level was too long for the scanner, it decodes the whole text. Otherwise a padded request
// would not be recognized, and would escape the limits.
func (m *message) envelope() envelope {
	if m.scanner.isCut() {
		return decodeEnvelope(m.text)
	}
	return m.scanner.envelope()
}

// admit says whether a message that has been read to its end may be handled. Only requests
// count against the limit. A cancellation or a person's answer must get through, since it
// ends a request.
func (m *message) admit(e envelope) error {
	m.load.mu.Lock()
	defer m.load.mu.Unlock()
	if m.refusal != nil || !e.isRequest() {
		return m.refusal
	}
	if m.caller.requests >= m.load.requests {
		return errBusy("you have %d requests under way", m.load.requests)
	}
	m.caller.requests++
	m.counted = true
	return nil
}

func (m *message) release() {
	m.load.mu.Lock()
	defer m.load.mu.Unlock()
	m.caller.bytes -= len(m.text)
	if m.counted {
		m.caller.requests--
	}
	m.caller.messages--
	if m.caller.messages == 0 {
		delete(m.load.callers, m.owner)
	}
}

func errBusy(format string, args ...any) error {
	err := errdefs.New(api.CodeLimitExceeded, format, args...).
		WithHint("Nothing was done. Repeat the call when others have been answered.")
	err.Retryable = true
	return err
}

// queuingCaller makes a call wait for its turn.
type queuingCaller struct {
	load *load
	next op.Caller
}

func (q queuingCaller) Call(ctx context.Context, req op.Request) (op.Result, error) {
	q.load.mu.Lock()
	caller := q.load.callers[req.Client.Owner()]
	q.load.mu.Unlock()
	if caller == nil { // its request has been given up
		return op.Result{}, context.Canceled
	}
	select {
	case caller.running <- struct{}{}:
		defer func() { <-caller.running }()
		return q.next.Call(ctx, req)
	case <-ctx.Done():
		return op.Result{}, ctx.Err()
	case <-time.After(q.load.queueTime):
		return op.Result{}, errBusy("%d of your calls are running, and this one waited %s for its turn",
			q.load.running, q.load.queueTime)
	}
}
