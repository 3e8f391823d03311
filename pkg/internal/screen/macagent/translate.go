package macagent

import (
	"image"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// The characters of a US keyboard, each at the index of its virtual key code.
const (
	plainKeys   = "asdfhgzxcv\x00bqweryt123465=97-80]ou[ip\x00lj'k;\\,/nm.\x00 `"
	shiftedKeys = "ASDFHGZXCV\x00BQWERYT!@#$^%+(&_*)}OU{IP\x00LJ\"K:|<?NM>\x00 ~"
)

// The CGEventFlags.
const (
	flagCapsLock = 1 << (16 + iota)
	flagShift
	flagControl
	flagOption
	flagCommand
	flagKeypad
	_
	flagFunction
)

// macKey is a virtual key code, and the flags that go with it.
type macKey struct {
	code int32
	// holds is set for as long as the key is down, and marks only its own events.
	holds, marks uint32
}

func findKey(key screen.Key) (macKey, bool) {
	if key >= ' ' && key <= '~' {
		return macKey{code: int32(max(strings.IndexByte(plainKeys, byte(key)), strings.IndexByte(shiftedKeys, byte(key))))}, true
	}
	if key >= screen.F1 && key < screen.F1+12 {
		return macKey{code: []int32{122, 120, 99, 118, 96, 97, 98, 100, 101, 109, 103, 111}[key-screen.F1], marks: flagFunction}, true
	}
	const arrow = flagFunction | flagKeypad
	found, ok := map[screen.Key]macKey{
		screen.Return: {code: 36}, screen.Tab: {code: 48}, screen.Backspace: {code: 51}, screen.Escape: {code: 53}, screen.Menu: {code: 110},
		screen.Super: {55, flagCommand, 0}, screen.Shift: {56, flagShift, 0}, screen.CapsLock: {57, flagCapsLock, 0},
		screen.Alt: {58, flagOption, 0}, screen.Control: {59, flagControl, 0},
		screen.Insert: {114, 0, flagFunction}, screen.Home: {115, 0, flagFunction}, screen.PageUp: {116, 0, flagFunction},
		screen.Delete: {117, 0, flagFunction}, screen.End: {119, 0, flagFunction}, screen.PageDown: {121, 0, flagFunction},
		screen.ArrowLeft: {123, 0, arrow}, screen.ArrowRight: {124, 0, arrow}, screen.ArrowDown: {125, 0, arrow}, screen.ArrowUp: {126, 0, arrow},
		// A Mac takes these keys of a PC's keyboard for Clear, and for F13 to F15.
		screen.NumLock: {code: 71}, screen.PrintScreen: {105, 0, flagFunction}, screen.ScrollLock: {107, 0, flagFunction}, screen.Pause: {113, 0, flagFunction},
	}[key]
	return found, ok
}

const mouseMoved = 5

// macButton is a button's number, and its CGEventTypes.
type macButton struct {
	button            screen.Buttons
	number            int32
	down, up, dragged uint32
}

var macButtons = [...]macButton{{screen.Left, 0, 1, 2, 6}, {screen.Right, 1, 3, 4, 7}, {screen.Middle, 2, 25, 26, 27}}

// doubleClick is macOS's default for the longest pause within a double click.
const doubleClick = 500 * time.Millisecond

// translator adds what hardware would leave to macOS: the modifiers of each
// event, the count of clicks, and whether a move is a drag.
type translator struct {
	flags   uint32
	pointer screen.PointerEvent
	placed  bool

	clicks     int32
	lastButton screen.Buttons
	lastClick  time.Time
}

func (t *translator) translate(event screen.Event, now time.Time) ([]wire.MacEvent, error) {
	if key, ok := event.(screen.KeyEvent); ok {
		return t.key(key)
	}
	return t.point(event.(screen.PointerEvent), now), nil
}

func (t *translator) key(event screen.KeyEvent) ([]wire.MacEvent, error) {
	key, ok := findKey(event.Key)
	if !ok {
		return nil, errdefs.New(api.CodeInvalidArgument, "a Mac's keyboard has no key %#x", uint32(event.Key))
	}
	kind := uint32(wire.MacKeyUp)
	if t.flags &^= key.holds; event.Down {
		kind, t.flags = wire.MacKeyDown, t.flags|key.holds
	}
	return []wire.MacEvent{{Type: kind, Flags: t.flags | key.marks, Code: key.code}}, nil
}

func (t *translator) point(next screen.PointerEvent, now time.Time) (events []wire.MacEvent) {
	add := func(kind uint32, code, clicks int32) {
		events = append(events, wire.MacEvent{Type: kind, Flags: t.flags, Code: code, X: int32(next.At.X), Y: int32(next.At.Y), Clicks: clicks})
	}
	if t.moves(next.At) {
		held := t.heldButton()
		add(held.dragged, held.number, 0)
		t.lastButton = 0
	}
	pressed, released := next.Buttons&^t.pointer.Buttons, t.pointer.Buttons&^next.Buttons
	for _, b := range macButtons {
		if pressed&b.button != 0 {
			if b.button != t.lastButton || now.Sub(t.lastClick) > doubleClick {
				t.clicks = 0
			}
			t.clicks, t.lastButton, t.lastClick = t.clicks+1, b.button, now
			add(b.down, b.number, t.clicks)
		} else if released&b.button != 0 {
			add(b.up, b.number, t.clicks)
		}
	}
	if pressed&screen.WheelUp != 0 {
		add(wire.MacScroll, 1, 0)
	}
	if pressed&screen.WheelDown != 0 {
		add(wire.MacScroll, -1, 0)
	}
	t.pointer, t.placed = next, true
	return events
}

func (t *translator) moves(to image.Point) bool { return !t.placed || to != t.pointer.At }

func (t *translator) heldButton() macButton {
	for _, b := range macButtons {
		if t.pointer.Buttons&b.button != 0 {
			return b
		}
	}
	return macButton{dragged: mouseMoved}
}
