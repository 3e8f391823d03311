package rest

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// After the answer, a body is read on until it pauses for lingerPause, but no longer than lingerTime.
const (
	lingerPause = 100 * time.Millisecond
	lingerTime  = 5 * time.Second
)

// requestBody lends a request's body to goroutines that may outlive the handler, which
// net/http does not allow for the body itself.
type requestBody struct {
	// ended says that the body was read to its end, and closed that the handler is returning.
	ended, closed atomic.Bool

	// mu is held during a read.
	mu     sync.Mutex
	source io.Reader
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended.Load() {
		return 0, io.EOF
	}
	if b.closed.Load() {
		return 0, io.ErrClosedPipe
	}
	n, err := b.source.Read(p)
	b.ended.Store(err == io.EOF)
	return n, err
}

// discardRest ends a read that is under way, and drops what the client still sends. To close a
// socket that has unread data resets it, and the end of the answer could then be lost.
func (b *requestBody) discardRest(connection *http.ResponseController, rest io.Reader) {
	b.closed.Store(true)
	if b.ended.Load() {
		return
	}
	// Setting a deadline fails only on a closed connection, and then so does the read.
	_ = connection.SetReadDeadline(time.Now().Add(lingerPause))
	b.mu.Lock()
	defer b.mu.Unlock()
	buffer := make([]byte, 32<<10)
	for began := time.Now(); time.Since(began) < lingerTime; {
		_ = connection.SetReadDeadline(time.Now().Add(lingerPause))
		if _, err := rest.Read(buffer); err != nil {
			return
		}
	}
}
