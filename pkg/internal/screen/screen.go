// Package screen takes pictures of a VM's screen and works its keyboard and
// pointer, over anything that implements Screen.
//
// Callers see the screen through a View, and name points by the pixels of that
// view's picture.
package screen

import (
	"context"
	"image"
)

// Screen is a connection to a display, a keyboard and an absolute pointer. One
// Capture and one Send may be under way at the same time.
type Screen interface {
	// Capture returns what the screen shows now: an opaque image at the origin,
	// which nobody changes afterwards.
	Capture(ctx context.Context) (*image.RGBA, error)
	// Send delivers events in order, no faster than a guest can take them. It
	// never stops part-way because of ctx.
	Send(ctx context.Context, events ...Event) error
	// Close returns once all that was sent has arrived.
	Close() error
}

// Event is a KeyEvent or a PointerEvent.
type Event interface{ event() }

// KeyEvent presses or releases a key. Shift is an event of its own: typing "A"
// is Shift down, 'A' down, 'A' up, Shift up.
type KeyEvent struct {
	Key  Key
	Down bool
}

// PointerEvent says where the pointer is, in the screen's own pixels, and which
// buttons are down.
type PointerEvent struct {
	At      image.Point
	Buttons Buttons
}

func (KeyEvent) event()     {}
func (PointerEvent) event() {}

// Buttons is a set of pointer buttons, numbered as in X11 and RFB.
type Buttons uint8

// The buttons. One notch of the wheel is a press and a release.
const (
	Left Buttons = 1 << iota
	Middle
	Right
	WheelUp
	WheelDown
)
