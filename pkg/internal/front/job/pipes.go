package job

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	stdinPipe   = "stdin"
	controlPipe = "control"
	eventsPipe  = "events"

	// These are the bytes that can be written to controlPipe.
	orderCancel     = 'c'
	orderCloseInput = 'e'
)

// pipes are the running job's ends of its FIFOs. The job keeps a writing end of each open
// too. Otherwise the input would end as soon as the first caller had closed its own.
type pipes struct {
	stdin                                 *os.File
	closeInput, closeControl, closeEvents func()
}

func openPipes(dir string, cancel func(), events chan<- op.Event) (*pipes, error) {
	stdin, closeInput, err := makeFIFO(filepath.Join(dir, stdinPipe))
	if err != nil {
		return nil, err
	}
	control, closeControl, err := makeFIFO(filepath.Join(dir, controlPipe))
	if err != nil {
		closeInput()
		return nil, errors.Join(err, stdin.Close())
	}
	closeEvents, err := passEvents(filepath.Join(dir, eventsPipe), events)
	if err != nil {
		closeInput()
		closeControl()
		return nil, errors.Join(err, stdin.Close(), control.Close())
	}
	go func() {
		defer control.Close()
		order := make([]byte, 1)
		for {
			if _, err := control.Read(order); err != nil {
				return
			}
			switch order[0] {
			case orderCancel:
				cancel()
				acknowledgeCancel(dir)
			case orderCloseInput:
				closeInput()
			}
		}
	}()
	return &pipes{stdin: stdin, closeInput: closeInput, closeControl: closeControl, closeEvents: closeEvents}, nil
}

// passEvents makes a FIFO, and passes on the events that are written to it until stop is called.
func passEvents(path string, events chan<- op.Event) (stop func(), err error) {
	reader, end, err := makeFIFO(path)
	if err != nil {
		return nil, err
	}
	stopped := make(chan struct{})
	go func() {
		defer reader.Close()
		decoder := json.NewDecoder(reader)
		for {
			var event op.Event
			if decoder.Decode(&event) != nil {
				return
			}
			select {
			case events <- event:
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		close(stopped)
		end()
	}, nil
}

func (p *pipes) close() {
	p.closeControl()
	p.closeEvents()
	p.closeInput()
	_ = p.stdin.Close()
}

// makeFIFO returns a blocking reading end, since Go cannot poll a FIFO on macOS. end removes
// the FIFO and closes the job's own writing end, so the reader gets EOF after what is left.
func makeFIFO(path string) (reader *os.File, end func(), err error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	// Without O_NONBLOCK this would wait for a writer.
	readFD, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	if err := unix.SetNonblock(readFD, false); err != nil {
		return nil, nil, errors.Join(err, unix.Close(readFD))
	}
	writeFD, err := openWriter(path)
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(readFD))
	}
	end = sync.OnceFunc(func() {
		_ = os.Remove(path)
		_ = unix.Close(writeFD)
	})
	return os.NewFile(uintptr(readFD), path), end, nil
}

func openWriter(path string) (int, error) {
	return unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

// send writes to a FIFO until all is written or ctx ends.
func (f Folder) send(ctx context.Context, id, pipe string, data []byte) (sent int, err error) {
	fd, err := openWriter(filepath.Join(f.dir(id), pipe))
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd) //nolint:errcheck // nothing is buffered
	for sent < len(data) && ctx.Err() == nil {
		n, err := unix.Write(fd, data[sent:])
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			time.Sleep(5 * time.Millisecond) // the job has to read first
			continue
		}
		if err != nil {
			return sent, err
		}
		sent += n
	}
	return sent, nil
}

// Feed adds to the input of a job that a worker runs, and returns how much it took
// before ctx ended. With last, the input ends after data.
func (f Folder) Feed(ctx context.Context, id string, data []byte, last bool) (int, error) {
	sent, err := f.send(ctx, id, stdinPipe, data)
	if err != nil {
		return sent, InputClosed(id)
	}
	if last && sent == len(data) {
		// This fails only if the job has ended.
		_, _ = f.send(context.WithoutCancel(ctx), id, controlPipe, []byte{orderCloseInput})
	}
	return sent, nil
}

// SendEvent passes a signal or a terminal's size to a job that a worker runs.
func (f Folder) SendEvent(ctx context.Context, id string, event op.Event) error {
	// A write this short is never mixed with another.
	line := append(op.Encode(event), '\n')
	sent, err := f.send(ctx, id, eventsPipe, line)
	if err != nil {
		return NotRunning(id)
	}
	if sent < len(line) {
		return ctx.Err()
	}
	return nil
}

// NotRunning is the error for a signal or a terminal's size that comes too late.
func NotRunning(id string) error {
	return errdefs.New(api.CodeWrongState, "%s is not running", id).
		WithHint("See its state with `mirage job get %s` (job_get).", id)
}

// InputClosed is the error for input to a job that has ended, or whose input has.
func InputClosed(id string) error {
	return errdefs.New(api.CodeWrongState, "the input of %s is closed", id).
		WithHint("See its state with `mirage job get %s` (job_get).", id)
}
