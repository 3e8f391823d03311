package screen

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/sleep"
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
		picture, err = view.project(frame.Rect)
		if err != nil {
			return err
		}
	}
	steps, err := plan(actions, picture)
	if err != nil {
		return err
	}
	hands := InputTracker{Screen: s}
	defer func() { err = errors.Join(err, hands.Release(ctx)) }()
	for _, step := range steps {
		if err := step.play(ctx, &hands); err != nil {
			return fmt.Errorf("the input broke off part-way: %w", err)
		}
	}
	return nil
}

func (s step) play(ctx context.Context, hands *InputTracker) error {
	if err := hands.Send(ctx, s.events...); err != nil {
		return err
	}
	return sleep.For(ctx, s.pause)
}

// InputTracker sends events to a screen and remembers what they leave held down.
type InputTracker struct {
	Screen Screen

	keys    chord
	pointer PointerEvent
}

// Send is Screen.Send. After a failure, whatever the events may have pressed
// counts as held.
func (h *InputTracker) Send(ctx context.Context, events ...Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(events) == 0 {
		return nil
	}
	err := h.Screen.Send(ctx, events...)
	delivered := err == nil
	for _, event := range events {
		h.record(event, delivered)
	}
	return err
}

// record notes what an event leaves held down. A press always counts, and a release only
// if it is known to have been delivered.
func (h *InputTracker) record(event Event, delivered bool) {
	switch event := event.(type) {
	case KeyEvent:
		if event.Down && !slices.Contains(h.keys, event.Key) {
			h.keys = append(h.keys, event.Key)
		}
		if !event.Down && delivered {
			h.keys = slices.DeleteFunc(h.keys, func(key Key) bool { return key == event.Key })
		}
	case PointerEvent:
		if event.Buttons != 0 || delivered {
			h.pointer = event
		}
	}
}

// Point sends a pointer event. A combination of keys, unless empty, goes down
// before the first button does, and comes up after the last.
func (h *InputTracker) Point(ctx context.Context, event PointerEvent, combination string) error {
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
func (h *InputTracker) Release(ctx context.Context) error {
	var events []Event
	if h.pointer.Buttons != 0 {
		events = append(events, PointerEvent{At: h.pointer.At})
	}
	return h.Send(context.WithoutCancel(ctx), append(events, h.keys.release()...)...)
}
