package agent

import (
	"context"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// call is the agent's end of one stream.
type call struct {
	*wire.Conn
	stream *yamux.Stream
}

// sessionLost reports, after a read has failed, whether the whole session broke. Otherwise
// the host closed this stream on purpose.
func (c *call) sessionLost() bool { return c.stream.Session().IsClosed() }

// interrupt fails the writes that wait for a host which no longer reads.
func (c *call) interrupt() { _ = c.stream.SetWriteDeadline(time.Unix(1, 0)) }

// awaitHangUp discards what the host sends until the stream ends.
func (c *call) awaitHangUp() {
	for {
		if _, _, err := c.ReadFrame(); err != nil {
			c.interrupt()
			return
		}
	}
}

// watch returns a context that ends with the stream. It takes over reading.
func (c *call) watch() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	goroutines.Go(func() {
		c.awaitHangUp()
		cancel()
	})
	return ctx
}
