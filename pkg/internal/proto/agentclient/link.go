package agentclient

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// redialPause is the wait between tries of a vsock on which nobody listens.
	redialPause = 20 * time.Millisecond
	// greetingPause limits what a guest that greets without end costs the host.
	greetingPause = 20 * time.Millisecond
	// After a restore, a vsock connection may open and then carry nothing. The wait for the
	// agent's answer starts short, and doubles so that a slow guest gets through too.
	firstAnswerTimeout = 2 * time.Second
	maxAnswerTimeout   = 32 * time.Second
)

var (
	errAgentGone = errors.New("the agent has restarted")
	errNoAnswer  = errors.New("the agent did not answer the greeting")
)

// Link makes sessions on the line of one machine, one at a time.
type Link struct {
	line wire.Line
	// closed ends with the control port, and so with the machine.
	closed context.Context

	connecting sync.Mutex
	session    *Session

	mu      sync.Mutex
	current *attempt
}

// attempt is one try at a session. If it succeeds it lasts as long as that session, which it
// ends when the agent announces a restart.
type attempt struct {
	token string
	// ready receives a value once the agent has taken the token.
	ready chan struct{}
	end   context.CancelCauseFunc
}

// NewLink takes over a line.
func NewLink(line wire.Line) *Link {
	link := &Link{line: line, closed: context.Background()}
	if line.Control != nil {
		closed, cancel := context.WithCancelCause(context.Background())
		link.closed = closed
		go func() { cancel(link.watchControl()) }()
	}
	return link
}

// watchControl passes the agent's greetings to the current attempt, until the
// control port closes.
func (l *Link) watchControl() error {
	control := bufio.NewReader(l.line.Control)
	for {
		greeting, err := wire.ReadGreeting(control)
		if err != nil {
			return errdefs.New(api.CodeAgentUnreachable, "the line to the guest has closed")
		}
		l.mu.Lock()
		current := l.current
		l.mu.Unlock()
		if current == nil {
			continue
		}
		switch {
		case greeting.Verb == wire.Up, greeting.Verb == wire.Down:
			current.end(errAgentGone)
		case greeting.Verb == wire.Ready && greeting.Token == current.token:
			select {
			case current.ready <- struct{}{}:
			default:
			}
		}
	}
}

// Connect waits for the agent and begins a session, in place of any that the
// host or a restored guest still has. ctx bounds only the wait.
func (l *Link) Connect(ctx context.Context) (*Session, error) {
	l.connecting.Lock()
	defer l.connecting.Unlock()
	if l.session != nil {
		_ = l.session.Close()
	}
	for tries := 1; ; tries++ {
		session, err := l.try(ctx)
		if !errors.Is(err, errAgentGone) {
			l.session = session
			return session, err
		}
		// One restart is usual: the agent of a cold boot comes after the first try.
		if tries > 1 {
			time.Sleep(greetingPause)
		}
	}
}

func (l *Link) try(ctx context.Context) (*Session, error) {
	alive, end := context.WithCancelCause(l.closed)
	current := &attempt{token: rand.Text(), ready: make(chan struct{}, 1), end: end}
	l.mu.Lock()
	if l.current != nil {
		l.current.end(nil)
	}
	l.current = current
	l.mu.Unlock()

	stop := context.AfterFunc(ctx, func() { end(nil) })
	defer stop()
	connect := l.connectSerial
	if l.line.Vsock != nil {
		connect = l.connectVsock
	}
	session, err := connect(alive, current)
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if alive.Err() != nil {
			return nil, context.Cause(alive)
		}
		return nil, errdefs.New(api.CodeAgentUnreachable, "greeting the guest's agent: %w", err)
	}
	context.AfterFunc(alive, func() { _ = session.Close() })
	return session, nil
}

// announce hands the token to the agent on the control port, and waits until it is taken.
func (l *Link) announce(ctx context.Context, verb wire.Verb, current *attempt) error {
	control := l.line.Control
	if err := control.SetWriteDeadline(time.Time{}); err != nil {
		return err
	}
	interrupt := func() error { return control.SetWriteDeadline(time.Unix(1, 0)) }
	err := interruptibly(ctx, interrupt, func() error {
		return wire.Greeting{Verb: verb, Token: current.token}.Send(control)
	})
	if err != nil {
		return err
	}
	select {
	case <-current.ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// connectSerial resets the data port. Each end writes the token there once its
// old session has stopped, and discards all that precedes the other's.
func (l *Link) connectSerial(ctx context.Context, current *attempt) (*Session, error) {
	if err := l.announce(ctx, wire.UseSerial, current); err != nil {
		return nil, err
	}
	carrier, err := wire.NewBorrowingCarrier(l.line.Serial)
	if err != nil {
		return nil, err
	}
	err = interruptibly(ctx, carrier.Close, func() error {
		if err := wire.SkipPast(carrier.Reader, current.token); err != nil {
			return err
		}
		_, err := io.WriteString(carrier, current.token)
		return err
	})
	if err != nil {
		return nil, err
	}
	return newSession(carrier)
}

// connectVsock dials until the agent answers. Early connections may be refused,
// or open and then fail.
func (l *Link) connectVsock(ctx context.Context, current *attempt) (*Session, error) {
	if l.line.Control != nil {
		if err := l.announce(ctx, wire.UseVsock, current); err != nil {
			return nil, err
		}
	}
	answerTimeout := firstAnswerTimeout
	for {
		session, err := l.dialVsock(ctx, current.token, answerTimeout)
		if err == nil {
			return session, nil
		}
		if errors.Is(err, errNoAnswer) {
			answerTimeout = min(2*answerTimeout, maxAnswerTimeout)
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (l *Link) dialVsock(
	ctx context.Context, token string, answerTimeout time.Duration,
) (*Session, error) {
	conn, err := l.line.Vsock(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	carrier := wire.NewOwningCarrier(conn)
	err = interruptibly(ctx, carrier.Close, func() error {
		greeting := wire.Greeting{Verb: wire.UseVsock, Token: token}
		if err := greeting.Send(carrier); err != nil {
			return err
		}
		_, err := wire.ReadGreeting(carrier.Reader)
		return err
	})
	if err != nil {
		_ = carrier.Close()
		return nil, causeOr(ctx, err)
	}
	return newSession(carrier)
}

// interruptibly runs work, and calls interrupt if ctx ends meanwhile. No
// interruption comes after it has returned, when it would hit the next attempt.
func interruptibly(ctx context.Context, interrupt, work func() error) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = interrupt()
		close(interrupted)
	})
	err := work()
	if !stop() {
		<-interrupted
		return ctx.Err()
	}
	return err
}
