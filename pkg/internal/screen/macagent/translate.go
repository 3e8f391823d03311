package macagent

import (
	"image"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// mouseMoved is the CGEventType of a move with no button down.
const mouseMoved = 5

// macButton is a button's number, and its CGEventTypes.
type macButton struct {
	button            screen.Buttons
	number            int32
	down, up, dragged uint32
}

var macButtons = [...]macButton{
	{button: screen.Left, number: 0, down: 1, up: 2, dragged: 6},
	{button: screen.Right, number: 1, down: 3, up: 4, dragged: 7},
	{button: screen.Middle, number: 2, down: 25, up: 26, dragged: 27},
}

// doubleClickInterval is macOS's default for the longest pause within a double click.
const doubleClickInterval = 500 * time.Millisecond

// translator adds what hardware would leave to macOS: the modifiers of each
// event, the count of clicks, and whether a move is a drag.
type translator struct {
	// flags has the modifiers that are down.
	flags uint32
	// pointer is the latest pointer event, once placed is set.
	pointer screen.PointerEvent
	placed  bool

	// clicks counts the presses of lastButton in quick succession.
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
		return nil, errdefs.New(api.CodeInvalidArgument,
			"a Mac's keyboard has no key %#x", uint32(event.Key))
	}
	var kind uint32
	if event.Down {
		kind = wire.MacKeyDown
		t.flags |= key.modifier
	} else {
		kind = wire.MacKeyUp
		t.flags &^= key.modifier
	}
	return []wire.MacEvent{{Type: kind, Flags: t.flags | key.flags, Code: key.code}}, nil
}

func (t *translator) point(next screen.PointerEvent, now time.Time) (events []wire.MacEvent) {
	add := func(kind uint32, code, clicks int32) {
		events = append(events, wire.MacEvent{
			Type:   kind,
			Flags:  t.flags,
			Code:   code,
			X:      int32(next.At.X),
			Y:      int32(next.At.Y),
			Clicks: clicks,
		})
	}
	if t.moves(next.At) {
		held := t.heldButton()
		add(held.dragged, held.number, 0)
		t.lastButton = 0 // a click after a move is never a double click
	}
	pressed := next.Buttons &^ t.pointer.Buttons
	released := t.pointer.Buttons &^ next.Buttons
	for _, b := range macButtons {
		if pressed&b.button != 0 {
			t.countClick(b.button, now)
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
	t.pointer = next
	t.placed = true
	return events
}

func (t *translator) countClick(button screen.Buttons, now time.Time) {
	if button != t.lastButton || now.Sub(t.lastClick) > doubleClickInterval {
		t.clicks = 0
	}
	t.clicks++
	t.lastButton = button
	t.lastClick = now
}

func (t *translator) moves(to image.Point) bool { return !t.placed || to != t.pointer.At }

// heldButton returns the button that a move drags with. With none down, its drag is a plain move.
func (t *translator) heldButton() macButton {
	for _, b := range macButtons {
		if t.pointer.Buttons&b.button != 0 {
			return b
		}
	}
	return macButton{dragged: mouseMoved}
}
