// Package macagent is the screen of a macOS guest as its agent reaches it. That
// takes a user who is logged in, but only public interfaces and no open port.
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
	maxWords    = 4 << 10
	callTimeout = 30 * time.Second
)

// Exec runs a command in the guest, as (*client.Client).Exec does.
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

// run runs one of the agent's roles to its end.
func (d *desktop) run(ctx context.Context, flag string, stdin io.Reader, stdout io.Writer) error {
	stderr := bounded.Buffer{Limit: maxWords}
	exit, err := d.exec(ctx, wire.Exec{Argv: []string{wire.MacAgentPath, flag}, User: "root"}, agentclient.Stdio{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	said := wire.Printable(stderr.Text())
	switch {
	case err != nil, exit.Code == 0:
		return err
	case exit.Code == wire.ExitNoDesktop:
		return errdefs.New(api.CodeWrongState, "nobody is logged in to %s, so its agent cannot reach the screen", d.name).
			WithHint("After a boot, wait half a minute. Otherwise run `mirage autologin %s` (vm_autologin), or turn VNC on with `mirage set %[1]s --vnc && mirage restart %[1]s`.", d.name)
	case exit.Code == wire.ExitNotPermitted:
		return errdefs.New(api.CodeDenied, "macOS keeps the agent of %s from the screen: %s", d.name, said).
			WithHint("Grant it again with `mirage prep %s` (vm_prep), or turn VNC on with `mirage set %[1]s --vnc && mirage restart %[1]s`.", d.name)
	}
	return errdefs.New(api.CodeInternal, "the agent of %s failed at the screen with status %d: %s", d.name, exit.Code, said)
}

func (d *desktop) Capture(ctx context.Context) (*image.RGBA, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	file := bounded.Buffer{Limit: maxPNG}
	if err := d.run(ctx, wire.CaptureFlag, nil, &file); err != nil {
		return nil, err
	}
	size, err := png.DecodeConfig(bytes.NewReader(file.Bytes()))
	if err == nil && size.Width*size.Height > screen.MaxPixels {
		return nil, errdefs.New(api.CodeLimitExceeded, "the guest's screenshot is %dx%d, larger than any display", size.Width, size.Height)
	}
	picture, err := png.Decode(bytes.NewReader(file.Bytes()))
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "the guest's screenshot: %w", err).WithHint("Take another.")
	}
	frame := image.NewRGBA(picture.Bounds())
	draw.Draw(frame, frame.Rect, image.Black, image.Point{}, draw.Src)
	draw.Draw(frame, frame.Rect, picture, image.Point{}, draw.Over)
	return frame, nil
}

func (d *desktop) Send(ctx context.Context, events ...screen.Event) error {
	var translated []wire.MacEvent
	next := d.translator
	for _, event := range events {
		more, err := next.translate(event, time.Now())
		if err != nil {
			return err
		}
		translated = append(translated, more...)
	}
	if d.translator = next; d.poster == nil {
		d.poster = d.startPoster(ctx)
	}
	for _, event := range translated {
		if err := d.poster.post(event); err != nil {
			d.poster = nil // the release of what is held gets a new one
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

// poster is a run of wire.InputFlag.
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
	context.AfterFunc(ctx, func() { _, _ = stdin.CloseWithError(context.Cause(ctx)), stdout.CloseWithError(context.Cause(ctx)) })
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
	defer time.AfterFunc(callTimeout, func() { p.stop(errdefs.New(api.CodeTimeout, "the guest does not take input")) }).Stop()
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
