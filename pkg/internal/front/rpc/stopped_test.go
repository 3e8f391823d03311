package rpc

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// stoppableConn is the connection of a process that is stopped until continued is closed.
type stoppableConn struct {
	net.Conn
	stopped, continued chan struct{}
}

func (c stoppableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	select {
	case <-c.stopped:
		<-c.continued
	default:
	}
	return n, err
}

func TestACallOutlastsACallerThatIsStoppedForHours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := stoppableConn{Conn: near, stopped: make(chan struct{}), continued: make(chan struct{})}
		callee := func(ctx context.Context, _ op.Request) (op.Result, error) {
			close(conn.stopped)
			defer close(conn.continued)
			time.Sleep(24 * time.Hour)
			return op.Result{}, ctx.Err()
		}
		go Serve(t.Context(), far, op.CallerFunc(callee))
		client, err := NewClient(conn)
		rig.Must(t, err)
		defer client.Close()
		_, err = client.Call(t.Context(), op.Request{})
		rig.Must(t, err)
	})
}
