package agentclient_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// answerAfter greets the host once a delay has passed, unless it has hung up by then.
func answerAfter(guest net.Conn, delay time.Duration) {
	defer guest.Close()
	greeting, err := wire.ReadGreeting(bufio.NewReader(guest))
	if err != nil {
		return
	}
	answer := time.AfterFunc(delay, func() {
		_ = wire.Greeting{Verb: wire.Ready, Token: greeting.Token}.Send(guest)
	})
	defer answer.Stop()
	_, _ = io.Copy(io.Discard, guest)
}

func TestAnUnansweredGreetingIsTriedAgain(t *testing.T) {
	const never = 1000 * time.Hour
	for name, delayOf := range map[string]func(connection int) time.Duration{
		"the first two connections are dead": func(connection int) time.Duration {
			if connection <= 2 {
				return never
			}
			return 0
		},
		"the guest is slow on every connection": func(int) time.Duration { return 20 * time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				connections := 0
				link := agentclient.NewLink(wire.Line{Vsock: func(context.Context) (net.Conn, error) {
					connections++
					host, guest := net.Pipe()
					go answerAfter(guest, delayOf(connections))
					return host, nil
				}})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				session, err := link.Connect(ctx)
				if err != nil {
					t.Fatalf("after %d connections: %v", connections, err)
				}
				_ = session.Close()
			})
		})
	}
}
