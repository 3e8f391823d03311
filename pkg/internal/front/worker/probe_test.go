package worker

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/tests/rig"
)

func TestALongCallLastsOnlyWhileItsWorkerAnswers(t *testing.T) {
	const interval, timeout = 20 * time.Millisecond, 500 * time.Millisecond
	call := func(serve func(net.Conn)) (*probedClient, error) {
		near, far := net.Pipe()
		go serve(far)
		client, err := newProbedClient(near, interval, timeout)
		rig.Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		_, err = client.Call(t.Context(), op.Request{})
		return client, err
	}

	slow := op.CallerFunc(func(context.Context, op.Request) (op.Result, error) {
		time.Sleep(2 * timeout)
		return op.Result{}, nil
	})
	if _, err := call(func(conn net.Conn) { rpc.Serve(t.Context(), conn, slow) }); err != nil {
		t.Errorf("a slow call got %v", err)
	}
	for name, serve := range map[string]func(net.Conn){
		"answers nothing": func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
		"reads nothing":   func(net.Conn) {},
	} {
		client, err := call(serve)
		gaveUp := errdefs.Is(err, api.CodeUnavailable) && strings.Contains(err.Error(), "has not answered")
		if !gaveUp || !client.Closed() {
			t.Errorf("a call to a worker that %s got %v", name, err)
		}
	}
}
