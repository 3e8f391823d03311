// Package rfb is a screen.Screen over the VNC protocol (RFC 6143), for the
// servers in QEMU and in Apple's Virtualization framework. The connection is
// local, so it asks for raw pixels only.
package rfb

import (
	"bufio"
	"context"
	"encoding/binary"
	"image"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/screen"
)

const (
	// replyTimeout is how long a server may take over one answer.
	replyTimeout = 30 * time.Second
	// keyPace is the time allowed for each key event. A USB keyboard is polled
	// every 8 ms, and drops what its short queue cannot hold.
	keyPace = 10 * time.Millisecond
	// wakeTime is how long a display takes to come out of sleep.
	wakeTime = 500 * time.Millisecond
)

// The messages that a client sends.
const (
	setPixelFormat = 0
	setEncodings   = 2
	requestUpdate  = 3
	keyEvent       = 4
	pointerEvent   = 5
)

type client struct {
	conn    io.ReadWriteCloser
	dialect dialect

	writing sync.Mutex
	// size is that of the screen, and painted says that all of it has arrived.
	size    atomic.Pointer[image.Point]
	painted atomic.Bool
	// unconfirmed says that events were sent and nothing was answered since.
	unconfirmed atomic.Bool
	// woken says that a key has been sent to wake the display, which is tried only once.
	woken bool

	// updates has the latest frame, or nil for an update that brought none.
	updates chan *image.RGBA
	// broken is closed once err is set.
	broken chan struct{}
	err    error
}

// Connect greets the server on conn, which it takes over. ctx bounds only the
// greeting.
func Connect(ctx context.Context, conn io.ReadWriteCloser, password string) (screen.Screen, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	stopClosing := context.AfterFunc(ctx, func() { _ = conn.Close() })
	in := &reader{Reader: bufio.NewReaderSize(conn, 64<<10)}
	server, err := handshake(in, conn, password)
	if !stopClosing() {
		return nil, ctx.Err() // ctx has ended, and closed the connection
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	c := &client{
		conn:    conn,
		dialect: dialectOf(server.name),
		updates: make(chan *image.RGBA, 1),
		broken:  make(chan struct{}),
	}
	c.size.Store(&server.size)
	go func() {
		c.err = panics.Catch(func() error { return c.listen(in) })
		close(c.broken)
	}()
	return c, nil
}

func (c *client) Capture(ctx context.Context) (*image.RGBA, error) {
	frame, err := c.fetch(ctx)
	if err != nil {
		return nil, err
	}
	mayBeAsleep := c.dialect.sleeps && !c.woken && isBlack(frame)
	if !mayBeAsleep {
		return frame, nil
	}
	// A tap on Shift wakes a display and types nothing.
	c.woken = true
	press := screen.KeyEvent{Key: screen.Shift, Down: true}
	release := screen.KeyEvent{Key: screen.Shift, Down: false}
	if err := c.Send(ctx, press, release); err != nil {
		return nil, err
	}
	time.Sleep(wakeTime)
	return c.fetch(ctx)
}

// fetch asks until an update completes a frame. One that only changes the size
// or the cursor does not.
func (c *client) fetch(ctx context.Context) (*image.RGBA, error) {
	c.dropUnreadUpdate()
	c.unconfirmed.Store(false)
	deadline := time.After(replyTimeout)
	for {
		if err := c.write(c.request()); err != nil {
			return nil, err
		}
		select {
		case frame := <-c.updates:
			if frame != nil {
				return frame, nil
			}
		case <-c.broken:
			return nil, c.err
		case <-deadline:
			return nil, errdefs.New(api.CodeTimeout, "the screen sent no picture in %v", replyTimeout)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *client) dropUnreadUpdate() {
	select {
	case <-c.updates:
	default:
	}
}

// request asks for an update that the server has to answer.
func (c *client) request() []byte {
	size := *c.size.Load()
	if c.dialect.mergesRequests && c.painted.Load() {
		// Ask for whatever has changed, and for one pixel in case nothing has.
		changes := updateRequest(true, size)
		onePixel := updateRequest(false, image.Pt(1, 1))
		return slices.Concat(changes, onePixel, c.dialect.nudge)
	}
	return append(updateRequest(false, size), c.dialect.nudge...)
}

func (c *client) Send(_ context.Context, events ...screen.Event) error {
	c.unconfirmed.Store(true)
	var messages []byte
	var pause time.Duration
	for i, event := range events {
		switch event := event.(type) {
		case screen.KeyEvent:
			messages = append(messages, keyMessage(c.dialect.keysym(event.Key), event.Down)...)
			pause += keyPace
		case screen.PointerEvent:
			at := c.dialect.aim(event.At, *c.size.Load())
			messages = append(messages, pointerMessage(event.Buttons, at)...)
		}
		if c.dialect.queuesKeys && i < len(events)-1 {
			continue
		}
		if err := c.write(messages); err != nil {
			return err
		}
		time.Sleep(pause)
		messages = nil
		pause = 0
	}
	return nil
}

func (c *client) Close() error {
	if c.unconfirmed.Load() {
		// A tunnel may drop what is in flight when it closes. A server answers in order,
		// so a new frame shows that the events have arrived.
		_, _ = c.fetch(context.Background())
	}
	return c.conn.Close()
}

func (c *client) write(messages []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	timeout := time.AfterFunc(replyTimeout, func() { _ = c.conn.Close() })
	defer timeout.Stop()
	if _, err := c.conn.Write(messages); err != nil {
		return connectionLost(err)
	}
	return nil
}

func updateRequest(onlyChanges bool, size image.Point) []byte {
	return appendPoint([]byte{requestUpdate, flag(onlyChanges), 0, 0, 0, 0}, size)
}

func keyMessage(keysym uint32, down bool) []byte {
	return binary.BigEndian.AppendUint32([]byte{keyEvent, flag(down), 0, 0}, keysym)
}

func pointerMessage(buttons screen.Buttons, at image.Point) []byte {
	return appendPoint([]byte{pointerEvent, byte(buttons)}, at)
}

func appendPoint(message []byte, p image.Point) []byte {
	message = binary.BigEndian.AppendUint16(message, uint16(p.X))
	return binary.BigEndian.AppendUint16(message, uint16(p.Y))
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func isBlack(frame *image.RGBA) bool {
	for pixel := range slices.Chunk(frame.Pix, 4) {
		if pixel[0]|pixel[1]|pixel[2] != 0 {
			return false
		}
	}
	return true
}

func connectionLost(err error) error {
	return errdefs.New(api.CodeUnavailable, "the connection to the screen was lost: %w", err).
		WithHint("See whether the VM still runs with `mirage info` (vm_info).")
}
