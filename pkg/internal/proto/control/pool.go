package control

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

// idleTimeout is how long a Pool keeps a connection that nobody uses.
const idleTimeout = 2 * time.Minute

// Pool keeps one idle connection to each supervisor, for a front that makes many calls.
// Connecting would be a fifth of the host's share of a small command. The zero value is ready, and
// a nil one keeps nothing.
type Pool struct {
	mu   sync.Mutex
	idle map[string]*idleConn // by socket
}

type idleConn struct {
	*grpc.ClientConn
	expiry *time.Timer
}

// Attach is like the function of that name. Closing the Client ends its calls as usual, but
// leaves the connection to the next one.
func (p *Pool) Attach(socket string, protocol int) (*Client, error) {
	if p == nil {
		return Attach(socket, protocol)
	}
	conn := p.take(socket)
	if conn == nil {
		var err error
		conn, err = attach(socket, protocol)
		if err != nil {
			return nil, err
		}
	}
	lifetime, end := context.WithCancel(context.Background())
	giveBack := sync.OnceValue(func() error {
		end()
		return p.put(socket, conn)
	})
	return newClient(borrowedConn{conn: conn, lifetime: lifetime}, giveBack), nil
}

// take returns the idle connection to a socket, or nil if there is none that still works.
func (p *Pool) take(socket string) *grpc.ClientConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[socket]
	if idle == nil {
		return nil
	}
	delete(p.idle, socket)
	idle.expiry.Stop()
	if idle.GetState() != connectivity.Ready {
		_ = idle.Close()
		return nil
	}
	return idle.ClientConn
}

// put keeps a connection, or closes it if the socket has an idle one already.
func (p *Pool) put(socket string, conn *grpc.ClientConn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle[socket] != nil {
		return conn.Close()
	}
	if p.idle == nil {
		p.idle = map[string]*idleConn{}
	}
	idle := &idleConn{ClientConn: conn}
	idle.expiry = time.AfterFunc(idleTimeout, func() { p.expire(socket, idle) })
	p.idle[socket] = idle
	return nil
}

// expire closes an idle connection, unless it has just been taken.
func (p *Pool) expire(socket string, idle *idleConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle[socket] == idle {
		delete(p.idle, socket)
		_ = idle.Close()
	}
}

// Close closes the idle connections.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		idle.expiry.Stop()
		_ = idle.Close()
	}
	clear(p.idle)
}

// borrowedConn is a connection whose calls end with lifetime, as if it had been closed.
type borrowedConn struct {
	conn     *grpc.ClientConn
	lifetime context.Context
}

func (b borrowedConn) Invoke(
	ctx context.Context, method string, request, reply any, options ...grpc.CallOption,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.conn.Invoke(b.bound(ctx), method, request, reply, options...)
}

func (b borrowedConn) NewStream(
	ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return b.conn.NewStream(b.bound(ctx), stream, method, options...)
}

// bound returns a context that ends with ctx or with lifetime.
func (b borrowedConn) bound(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	if b.lifetime.Err() != nil {
		cancel() // AfterFunc would do so too late to keep the call from being sent
		return ctx
	}
	stop := context.AfterFunc(b.lifetime, cancel)
	context.AfterFunc(ctx, func() { stop() })
	return ctx
}
