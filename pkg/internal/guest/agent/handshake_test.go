package agent

import (
	"bufio"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// withoutDeadlines is like a vsock connection in a macOS guest.
type withoutDeadlines struct{ net.Conn }

func (withoutDeadlines) SetDeadline(time.Time) error     { return os.ErrNoDeadline }
func (withoutDeadlines) SetReadDeadline(time.Time) error { return os.ErrNoDeadline }

func TestTheHandshakeNeedsNoDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admit := func(guest net.Conn) bool {
			conn := withoutDeadlines{guest}
			return New(Basic{}).admit(conn, wire.NewOwningCarrier(conn), Owner)
		}
		_, silent := net.Pipe()
		if admit(silent) {
			t.Error("a peer that says nothing was admitted")
		}

		host, guest := net.Pipe()
		defer host.Close()
		go func() {
			_ = greet(host, wire.UseVsock, "token")
			lines := bufio.NewReader(host)
			for {
				if _, err := wire.ReadGreeting(lines); err != nil {
					return
				}
			}
		}()
		if !admit(guest) {
			t.Fatal("the host was refused")
		}
		time.Sleep(2 * greetingTimeout)
		if err := greet(guest, wire.Ready, "token"); err != nil {
			t.Errorf("the greeting's time limit ended the session: %v", err)
		}
	})
}
