package rest

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// maxOutputPiece keeps a line of output under 64 KiB, the most that many readers of lines take.
const maxOutputPiece = 32 << 10

// lineWriter sends the lines of a streamed answer, for several goroutines.
type lineWriter struct {
	exchange *exchange
	// cancel ends the call when its client cannot be written to.
	cancel context.CancelCauseFunc

	mu              sync.Mutex
	begun, finished bool
}

func (l *lineWriter) send(line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.finished {
		return io.ErrClosedPipe
	}
	return l.write(http.StatusOK, line)
}

// write needs the lock. status counts only for the first line.
func (l *lineWriter) write(status int, line []byte) error {
	if !l.begun {
		l.begun = true
		// nginx would otherwise hold the lines back until its buffer is full.
		l.exchange.w.Header().Set("X-Accel-Buffering", "no")
		l.exchange.begin(status, api.StreamType)
	}
	_, err := l.exchange.w.Write(append(line, '\n'))
	if err == nil {
		err = l.exchange.connection.Flush()
	}
	if err != nil {
		l.cancel(err)
	}
	return err
}

func (l *lineWriter) sendEmpty() { _ = l.send([]byte("{}")) } // a failure cancels the call

func (l *lineWriter) sendProgress(event progress.Event) {
	step := api.Progress(event)
	step.Warning = l.exchange.render(step.Warning)
	_ = l.send(encodeText(api.StreamOutput{Progress: &step})) // a failure cancels the call
}

// beat sends empty lines until ctx ends. They keep proxies from closing a quiet connection,
// and they fail when the client has gone. An error of check, which comes before each, ends the call.
func (l *lineWriter) beat(ctx context.Context, interval time.Duration, check func() error) {
	defer panics.Log()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := check(); err != nil {
				l.cancel(err)
				return
			}
			l.sendEmpty()
		}
	}
}

// finish sends the call's outcome. An error that comes before any line is an ordinary answer.
func (l *lineWriter) finish(result op.Result, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
	// If the client has left, there is nobody to tell.
	switch {
	case err == nil:
		_ = l.write(statusOfResult(result), encodeText(api.StreamOutput{Result: l.exchange.present(result)}))
	case l.begun:
		_ = l.write(http.StatusOK, encodeText(api.StreamOutput{Error: l.exchange.render.Error(err)}))
	default:
		l.exchange.fail(err)
	}
}

// encodeText encodes a line that may have a guest's text, so that a terminal can show it safely.
func encodeText(line api.StreamOutput) []byte { return escape.JSON(op.Encode(line)) }

// outputWriter turns a call's stdout or stderr into lines.
type outputWriter struct {
	lines    *lineWriter
	isStderr bool
}

func (o outputWriter) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, maxOutputPiece) {
		line := api.StreamOutput{Stdout: piece}
		if o.isStderr {
			line = api.StreamOutput{Stderr: piece}
		}
		if err := o.lines.send(op.Encode(line)); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}
