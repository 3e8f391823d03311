package screen

import (
	"fmt"
	"image"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	// maxSteps bounds one call to some ten minutes of typing.
	maxSteps = 20_000
	// pointerPause lets a guest see a move before the press that follows it.
	pointerPause = 20 * time.Millisecond
	// dragSteps are the moves between the ends of a drag. Toolkits take one
	// jump for a click.
	dragSteps = 10
)

// step is events that are sent together, and the pause after them.
type step struct {
	events []Event
	pause  time.Duration
}

// planner turns actions into steps.
type planner struct {
	view  projection
	steps []step
}

// plan checks all the actions, and returns the steps that carry them out.
func plan(actions []api.InputAction, view projection) ([]step, error) {
	p := planner{view: view}
	for i, action := range actions {
		if err := p.action(action); err != nil {
			return nil, fmt.Errorf("action %d (%.20s): %w; nothing was sent", i+1, action.Type, err)
		}
	}
	return p.steps, nil
}

func usesPointer(a api.InputAction) bool {
	return a.Type != "type" && a.Type != "keys" && a.Type != "wait"
}

func (p *planner) action(a api.InputAction) error {
	if a.Text != "" && a.Type != "type" {
		return invalid("only a type action has text")
	}
	switch a.Type {
	case "type":
		return p.text(a.Text)
	case "keys":
		return p.keys(a.Keys, max(a.Count, 1))
	case "wait":
		if a.MS <= 0 {
			return invalid("it needs ms")
		}
		return p.add(time.Duration(a.MS) * time.Millisecond)
	case "move", "click", "drag", "scroll":
		return p.pointer(a)
	}
	return invalid("the types are click, move, drag, scroll, type, keys and wait")
}

func (p *planner) add(pause time.Duration, events ...Event) error {
	if len(p.steps) >= maxSteps {
		return errdefs.New(api.CodeLimitExceeded,
			"one call takes at most %d keystrokes and pointer moves", maxSteps).
			WithHint("Put long text in a file with `mirage cp` (file_write).")
	}
	p.steps = append(p.steps, step{events: events, pause: pause})
	return nil
}

func (p *planner) text(text string) error {
	if text == "" {
		return invalid("it needs text")
	}
	for _, char := range strings.ReplaceAll(text, "\r\n", "\n") {
		key, err := characterKey(char)
		if err != nil {
			return err
		}
		if err := p.add(0, chord{}.with(key).stroke()...); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) keys(combinations string, count int) error {
	if strings.TrimSpace(combinations) == "" {
		return invalid("it needs keys, such as ctrl+c or space")
	}
	for range count {
		for combination := range strings.FieldsSeq(combinations) {
			keys, err := parseChord(combination)
			if err != nil {
				return err
			}
			if err := p.add(0, keys.stroke()...); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) pointer(a api.InputAction) error {
	at, err := p.point(a.X, a.Y, "x and y")
	if err != nil {
		return err
	}
	var held chord
	if a.Keys != "" {
		held, err = parseChord(a.Keys)
		if err != nil {
			return err
		}
	}
	button, err := parseButton(a.Button)
	if err != nil {
		return err
	}
	switch a.Type {
	case "click":
		return p.gesture(at, held, clicks(at, button, max(a.Count, 1)))
	case "drag":
		to, err := p.point(a.ToX, a.ToY, "to_x and to_y")
		if err != nil {
			return err
		}
		return p.gesture(at, held, drag(at, to, button))
	case "scroll":
		return p.scroll(at, held, a.DX, a.DY)
	}
	return p.gesture(at, held, nil)
}

func parseButton(name string) (Buttons, error) {
	switch name {
	case "", "left":
		return Left, nil
	case "middle":
		return Middle, nil
	case "right":
		return Right, nil
	}
	return 0, invalid("the buttons are left, middle and right")
}

// point returns the screen's pixel for two arguments, which an error calls by names.
func (p *planner) point(x, y *int, names string) (image.Point, error) {
	if x == nil || y == nil {
		return image.Point{}, invalid("it needs %s", names)
	}
	return p.view.locate(image.Pt(*x, *y))
}

// gesture moves the pointer to its start, and plays it with keys held.
func (p *planner) gesture(start image.Point, held chord, moves []PointerEvent) error {
	if err := p.add(pointerPause, append(held.press(), PointerEvent{At: start})...); err != nil {
		return err
	}
	for _, move := range moves {
		if err := p.add(pointerPause, move); err != nil {
			return err
		}
	}
	return p.add(0, held.release()...)
}

// scroll goes sideways by Shift and the wheel, which every desktop understands
// and which needs no second wheel.
func (p *planner) scroll(at image.Point, held chord, dx, dy int) error {
	if dx == 0 && dy == 0 {
		return invalid("it needs dx or dy")
	}
	if err := p.gesture(at, held, notches(at, dy)); err != nil {
		return err
	}
	if dx == 0 {
		return nil
	}
	return p.gesture(at, held.with(Shift), notches(at, dx))
}

// notches turns the wheel down by n notches, or up if n is negative.
func notches(at image.Point, n int) []PointerEvent {
	if n < 0 {
		return clicks(at, WheelUp, -n)
	}
	return clicks(at, WheelDown, n)
}

func clicks(at image.Point, button Buttons, count int) (moves []PointerEvent) {
	for range min(count, maxSteps) {
		moves = append(moves, PointerEvent{At: at, Buttons: button}, PointerEvent{At: at})
	}
	return moves
}

func drag(from, to image.Point, button Buttons) (moves []PointerEvent) {
	for i := range dragSteps + 1 {
		travelled := to.Sub(from).Mul(i).Div(dragSteps)
		moves = append(moves, PointerEvent{At: from.Add(travelled), Buttons: button})
	}
	return append(moves, PointerEvent{At: to})
}

func invalid(format string, args ...any) error {
	return errdefs.New(api.CodeInvalidArgument, format, args...)
}
