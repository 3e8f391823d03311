package control

import (
	"context"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// maxChunkSize keeps a message well under gRPC's limit.
const maxChunkSize = 256 << 10

// pooledChunkSize keeps a message within 32 KiB. For a larger one gRPC clears a
// buffer of 1 MiB at each end.
const pooledChunkSize = 32<<10 - 16

// chunkStream is what the two ends of a Tunnel call have in common.
type chunkStream interface {
	Send(*controlpb.Chunk) error
	Recv() (*controlpb.Chunk, error)
}

// tunnel is either end of a Tunnel call, as a byte stream.
type tunnel struct {
	stream chunkStream
	// lifetime ends with the stream, and its cause says why.
	lifetime context.Context
	hangUp   func()

	unread  []byte
	writing sync.Mutex
}

// fill waits until there is something unread.
func (t *tunnel) fill() error {
	for len(t.unread) == 0 {
		chunk, err := t.stream.Recv()
		if err != nil {
			return callError(t.lifetime, err)
		}
		t.unread = chunk.GetData()
	}
	return nil
}

func (t *tunnel) Read(p []byte) (int, error) {
	if err := t.fill(); err != nil {
		return 0, err
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

// WriteTo passes chunks on whole. Each write to a guest costs it a wake-up, so
// cutting them to io.Copy's buffer would slow large transfers.
func (t *tunnel) WriteTo(w io.Writer) (total int64, err error) {
	for {
		err := t.fill()
		if err == io.EOF { //nolint:errorlint // gRPC returns it bare
			return total, nil
		}
		if err != nil {
			return total, err
		}
		n, err := w.Write(t.unread)
		t.unread = nil
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

func (t *tunnel) Write(p []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	for sent := 0; sent < len(p); sent += maxChunkSize {
		chunk := &controlpb.Chunk{Data: p[sent:min(sent+maxChunkSize, len(p))]}
		if err := t.stream.Send(chunk); err != nil {
			if t.lifetime.Err() != nil {
				return sent, context.Cause(t.lifetime)
			}
			return sent, io.ErrClosedPipe // the reason comes from Read
		}
	}
	return len(p), nil
}

func (t *tunnel) Close() error {
	t.hangUp()
	return nil
}
