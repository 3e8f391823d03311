package agentclient

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// fakeGuest answers each call with misbehave.
func fakeGuest(misbehave func(raw net.Conn, conn *wire.Conn)) *Client {
	return New(func(context.Context) (io.ReadWriteCloser, error) {
		host, guest := net.Pipe()
		go func() {
			defer guest.Close()
			conn := wire.NewConn(guest)
			if _, _, err := conn.Accept(); err == nil {
				misbehave(guest, conn)
			}
		}()
		return host, nil
	})
}

func TestMalformedRepliesAreErrors(t *testing.T) {
	for reply, want := range map[string]api.Code{
		"\x04\x7f\xff\xff\xff":             api.CodeLimitExceeded,
		"\x63\x00\x00\x00\x00":             api.CodeCorrupt,
		"\x03\x00\x00\x00\x01\xff":         api.CodeCorrupt,
		"\x02\x00\x00\x00\x04\x03new":      api.CodeInternal,
		"\x04\x00\x00\x10\x00half a frame": api.CodeAgentUnreachable,
	} {
		guest := fakeGuest(func(raw net.Conn, _ *wire.Conn) { _, _ = io.WriteString(raw, reply) })
		if _, err := guest.Exec(t.Context(), wire.Exec{Command: "true"}, Stdio{}); !errdefs.Is(err, want) {
			t.Errorf("%q: Exec gave %v", reply, err)
		}
		if _, err := guest.Info(t.Context()); !errdefs.Is(err, want) {
			t.Errorf("%q: Info gave %v", reply, err)
		}
	}
}

func TestEndlessAndSilentGuestsEndWithTheContext(t *testing.T) {
	for name, misbehave := range map[string]func(net.Conn, *wire.Conn){
		"silent": func(raw net.Conn, _ *wire.Conn) { _, _ = io.Copy(io.Discard, raw) },
		"output": func(_ net.Conn, conn *wire.Conn) {
			for err := error(nil); err == nil; {
				err = conn.WriteFrame(wire.KindStderr, make([]byte, 4096))
			}
		},
		"events": func(_ net.Conn, conn *wire.Conn) {
			for err := error(nil); err == nil; {
				err = conn.Send(&wire.ExecEvent{InputOffset: 1 << 62, Skipped: -1})
			}
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := fakeGuest(misbehave).Exec(ctx, wire.Exec{Command: "true"}, Stdio{Stdin: strings.NewReader("input")})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestExitIsMadeSafe(t *testing.T) {
	guest := fakeGuest(func(_ net.Conn, conn *wire.Conn) {
		_ = conn.Send(&wire.ExecEvent{Exit: &wire.Exit{Code: 256, Reason: "\x1b]0;" + strings.Repeat("x", 1<<20)}})
	})
	exit, err := guest.Exec(t.Context(), wire.Exec{Command: "true"}, Stdio{})
	if err != nil || exit.Code != 255 || len(exit.Reason) > 5000 || strings.Contains(exit.Reason, "\x1b") {
		t.Fatalf("got code %d, a reason of %d bytes, %v", exit.Code, len(exit.Reason), err)
	}
}

// rawSession returns a session whose guest end is the test's to write.
func rawSession(t *testing.T) (*Session, net.Conn) {
	host, guest := net.Pipe()
	session, err := newSession(wire.NewOwningCarrier(host))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session, guest
}

func TestGuestMayNotPingOrOpenStreams(t *testing.T) {
	const (
		ping       = "\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07"
		openStream = "\x00\x01\x00\x01\x00\x00\x00\x02\x00\x00\x00\x00"
	)
	for _, frame := range []string{ping, openStream} {
		session, guest := rawSession(t)
		_, _ = io.WriteString(guest, frame)
		select {
		case <-session.Done():
		case <-time.After(time.Minute):
			t.Errorf("the session outlived %q", frame)
		}
	}
}

func TestPausedGuestHoldsNoCaller(t *testing.T) {
	session, _ := rawSession(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := New(session.Open).Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
