// Package macagent is a screen.Screen that works through the agent of a macOS guest. It
// needs a user who is logged in, but unlike VNC it uses only public interfaces and opens no port.
package macagent

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"image"
	"image/draw"
	"image/png"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/bounded"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
)

const (
	maxPNG      = 128 << 20
	maxStderr   = 4 << 10
	callTimeout = 30 * time.Second
)

// Exec runs a command in the guest, as agentclient.Client.Exec does.
type Exec func(context.Context, wire.Exec, agentclient.Stdio) (wire.Exit, error)

// New returns the screen of the guest with that name.
func New(name string, exec Exec) screen.Screen { return &desktop{name: name, exec: exec} }

type desktop struct {
	name string
	exec Exec

	translator translator
	// poster is started by the first Send.
	poster *poster
}

// run runs the agent's program in the guest with a flag that says what to do, until it ends.
func (d *desktop) run(ctx context.Context, flag string, stdin io.Reader, stdout io.Writer) error {
	stderr := bounded.Buffer{Limit: maxStderr}
	request := wire.Exec{Argv: []string{wire.MacAgentPath, flag}, User: "root"}
	exit, err := d.exec(ctx, request, agentclient.Stdio{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	if err != nil {
		return err
	}
	message := wire.Printable(stderr.Text())
	switch exit.Code {
	case 0:
		return nil
	case wire.ExitNoDesktop:
		return errdefs.New(api.CodeWrongState,
			"nobody is logged in to %s, so its agent cannot reach the screen", d.name).
			WithHint("After a boot, wait half a minute. "+
				"Otherwise run `mirage autologin %s` (vm_autologin), "+
				"or turn VNC on with `mirage set %[1]s --vnc` (vm_configure) and restart it.", d.name)
	case wire.ExitNotPermitted:
		return errdefs.New(api.CodeDenied,
			"macOS keeps the agent of %s from the screen: %s", d.name, message).
			WithHint("Grant it again with `mirage prep %s` (vm_prep), "+
				"or turn VNC on with `mirage set %[1]s --vnc` (vm_configure) and restart it.", d.name)
	default:
		return errdefs.New(api.CodeInternal,
			"the agent of %s failed at the screen with status %d: %s", d.name, exit.Code, message)
	}
}

func (d *desktop) Capture(ctx context.Context) (*image.RGBA, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	file := bounded.Buffer{Limit: maxPNG}
	if err := d.run(ctx, wire.CaptureFlag, nil, &file); err != nil {
		return nil, err
	}
	return decodeFrame(file.Bytes())
}

// decodeFrame reads a guest's PNG file.
func decodeFrame(file []byte) (*image.RGBA, error) {
	// The size is checked before any memory is taken for it. Decode reports a bad header.
	size, err := png.DecodeConfig(bytes.NewReader(file))
	if err == nil && size.Width*size.Height > screen.MaxPixels {
		return nil, errdefs.New(api.CodeLimitExceeded,
			"the guest's screenshot is %dx%d, larger than any display", size.Width, size.Height)
	}
	picture, err := png.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "the guest's screenshot: %w", err).
			WithHint("Take another.")
	}
	// A frame must be opaque, so the picture is drawn over black.
	frame := image.NewRGBA(picture.Bounds())
	draw.Draw(frame, frame.Rect, image.Black, image.Point{}, draw.Src)
	draw.Draw(frame, frame.Rect, picture, image.Point{}, draw.Over)
	return frame, nil
}

func (d *desktop) Send(ctx context.Context, events ...screen.Event) error {
	var translated []wire.MacEvent
	// This works on a copy, so that an event which is refused changes nothing.
	next := d.translator
	for _, event := range events {
		more, err := next.translate(event, time.Now())
		if err != nil {
			return err
		}
		translated = append(translated, more...)
	}
	d.translator = next
	if d.poster == nil {
		d.poster = d.startPoster(ctx)
	}
	for _, event := range translated {
		if err := d.poster.post(event); err != nil {
			// The next Send, which releases what is held down, starts a new poster.
			d.poster = nil
			return err
		}
	}
	return nil
}

func (d *desktop) Close() error {
	if d.poster != nil {
		d.poster.stop(nil)
	}
	return nil
}

// poster is the agent's program, running in the guest with wire.InputFlag. It posts each
// event to macOS. It replies with one byte when it is ready, and with one for each event.
type poster struct {
	events  *io.PipeWriter
	replies *io.PipeReader
	stop    context.CancelCauseFunc
	ready   bool
}

func (d *desktop) startPoster(ctx context.Context) *poster {
	// Keys are still released after the caller's context has ended.
	ctx, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	stdin, events := io.Pipe()
	replies, stdout := io.Pipe()
	context.AfterFunc(ctx, func() {
		_ = stdin.CloseWithError(context.Cause(ctx))
		_ = stdout.CloseWithError(context.Cause(ctx))
	})
	go func() {
		err := panics.Catch(func() error { return d.run(ctx, wire.InputFlag, stdin, stdout) })
		if err == nil {
			err = errors.New("the agent stopped taking input")
		}
		stop(err)
	}()
	return &poster{events: events, replies: replies, stop: stop}
}

// post returns once the guest has posted the event.
func (p *poster) post(event wire.MacEvent) error {
	timeout := time.AfterFunc(callTimeout, func() {
		p.stop(errdefs.New(api.CodeTimeout, "the guest does not take input"))
	})
	defer timeout.Stop()
	var reply [1]byte
	if !p.ready {
		if _, err := io.ReadFull(p.replies, reply[:]); err != nil {
			return err
		}
		p.ready = true
	}
	if err := binary.Write(p.events, binary.LittleEndian, event); err != nil {
		return err
	}
	_, err := io.ReadFull(p.replies, reply[:])
	return err
}
