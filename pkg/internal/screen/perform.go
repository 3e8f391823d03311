package screen

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
)

// Perform checks all the actions, and only then carries them out. Their points
// are pixels of view's picture. However it ends, it leaves nothing held down.
func Perform(ctx context.Context, s Screen, view View, actions []api.InputAction) (err error) {
	var picture projection
	if !view.Region.Empty() || slices.ContainsFunc(actions, usesPointer) {
		frame, err := s.Capture(ctx)
		if err != nil {
			return err
		}
		if picture, err = view.project(frame.Rect); err != nil {
			return err
		}
	}
	steps, err := plan(actions, picture)
	if err != nil {
		return err
	}
	hands := Hands{Screen: s}
	defer func() { err = errors.Join(err, hands.Release(ctx)) }()
	for _, step := range steps {
		err := hands.Send(ctx, step.events...)
		if err == nil {
			err = sleep(ctx, step.pause)
		}
		if err != nil {
			return fmt.Errorf("the input broke off part-way: %w", err)
		}
	}
	return nil
}

// Hands sends events to a screen and remembers what they leave held down.
type Hands struct {
	Screen Screen

	keys    chord
	pointer PointerEvent
}

// Send is Screen.Send. After a failure, whatever the events may have pressed
// counts as held.
func (h *Hands) Send(ctx context.Context, events ...Event) error {
	if err := ctx.Err(); err != nil || len(events) == 0 {
		return err
	}
	err := h.Screen.Send(ctx, events...)
	for _, event := range events {
		switch event := event.(type) {
		case KeyEvent:
			if event.Down && !slices.Contains(h.keys, event.Key) {
				h.keys = append(h.keys, event.Key)
			} else if !event.Down && err == nil {
				h.keys = slices.DeleteFunc(h.keys, func(key Key) bool { return key == event.Key })
			}
		case PointerEvent:
			if event.Buttons != 0 || err == nil {
				h.pointer = event
			}
		}
	}
	return err
}

// Point sends a pointer event. A combination of keys, unless empty, goes down
// before the first button does, and comes up after the last.
func (h *Hands) Point(ctx context.Context, event PointerEvent, combination string) error {
	events := []Event{event}
	if event.Buttons == 0 {
		events = append(events, h.keys.release()...)
	} else if combination != "" && h.pointer.Buttons == 0 {
		keys, err := parseChord(combination)
		if err != nil {
			return err
		}
		events = append(keys.press(), event)
	}
	return h.Send(ctx, events...)
}

// Release lets go of every key and button, even when ctx is done.
func (h *Hands) Release(ctx context.Context) error {
	var events []Event
	if h.pointer.Buttons != 0 {
		events = append(events, PointerEvent{At: h.pointer.At})
	}
	return h.Send(context.WithoutCancel(ctx), append(events, h.keys.release()...)...)
}
