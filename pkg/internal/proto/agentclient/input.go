package agentclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// inputChunk is the most that is read from stdin at once.
const inputChunk = 64 << 10

// input reads a command's stdin at most wire.InputWindow ahead of the command,
// and keeps what the command has not taken, to send it again on a new stream.
type input struct {
	mu      sync.Mutex
	changed sync.Cond
	// held is the part of stdin from offset start on. It is only ever appended to
	// and cut at the front, so a slice of it stays valid.
	held  []byte
	start int64
	// sent is the offset up to which this stream has sent, and taken that up to which the command
	// has read. taken is ahead of sent when the caller retries a command.
	sent, taken int64
	ended       bool
}

// newInput reads source until it or ctx ends. A failed read is passed to fail,
// since the command must not mistake it for the end of its input.
func newInput(ctx context.Context, source io.Reader, fail func(error)) *input {
	in := &input{}
	in.changed.L = &in.mu
	go func() {
		if err := panics.Catch(func() error { return in.fill(ctx, source) }); err != nil {
			fail(fmt.Errorf("reading the command's input: %w", err))
		}
	}()
	return in
}

func (in *input) fill(ctx context.Context, source io.Reader) error {
	stopWaking := context.AfterFunc(ctx, in.wake)
	defer stopWaking()
	chunk := make([]byte, inputChunk)
	hasRoom := func() bool { return len(in.held)+len(chunk) <= wire.InputWindow }
	for in.await(ctx, hasRoom) {
		n, err := source.Read(chunk)
		ended := errors.Is(err, io.EOF)
		in.update(func() {
			in.held = append(in.held, chunk[:n]...)
			in.ended = ended
		})
		if ended {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// send writes stdin from offset on, until its end, a failure or the end of ctx.
func (in *input) send(ctx context.Context, conn *wire.Conn, offset int64) {
	defer panics.Log()
	stopWaking := context.AfterFunc(ctx, in.wake)
	defer stopWaking()
	var unsent []byte
	more := func() bool {
		rest := in.held[offset-in.start:]
		// Input that was handed over whole may be longer than the window.
		room := max(in.start+wire.InputWindow-offset, 0)
		unsent = rest[:min(int64(len(rest)), room)]
		return len(unsent) > 0 || (len(rest) == 0 && in.ended)
	}
	for in.await(ctx, more) {
		if len(unsent) == 0 {
			_ = conn.CloseWrite() // The reader of the stream reports its failure.
			return
		}
		if _, err := conn.Write(unsent); err != nil {
			return
		}
		offset += int64(len(unsent))
		in.update(func() {
			if ctx.Err() == nil { // Otherwise a new stream has taken over.
				in.sent = offset
			}
		})
	}
}

// acknowledge notes that the command has taken stdin up to offset.
func (in *input) acknowledge(offset int64) {
	in.update(func() { in.taken = max(in.taken, offset) })
}

// rewind returns the offset from which a new stream has to send.
func (in *input) rewind() int64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.sent = in.start
	return in.start
}

// update makes a change, drops what is both sent and taken, and wakes waiters.
func (in *input) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	if done := min(in.sent, in.taken); done > in.start {
		in.held = in.held[done-in.start:]
		in.start = done
	}
	in.changed.Broadcast()
}

func (in *input) wake() { in.update(func() {}) }

// await waits until ready, which it calls under the lock, is true. It returns false if ctx ends.
func (in *input) await(ctx context.Context, ready func() bool) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for ctx.Err() == nil {
		if ready() {
			return true
		}
		in.changed.Wait()
	}
	return false
}
