package screen

import (
	"bytes"
	"context"
	"image"
	"time"

	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	// settleGrace is how much longer than its quiet time Settle waits in all.
	settleGrace    = 5 * time.Second
	settleInterval = 40 * time.Millisecond
	// cursorSize bounds the changes that do not count, or a blinking cursor
	// would keep a screen from ever settling.
	cursorSize = 40
)

// Settle returns a frame once the screen has stayed the same for quiet. If it
// keeps moving, it returns the latest frame, and settled is false.
func Settle(ctx context.Context, s Screen, quiet time.Duration) (frame *image.RGBA, settled bool, err error) {
	// reference is the frame of the latest change that counted, which came at changedAt.
	var reference *image.RGBA
	var changedAt time.Time
	deadline := time.Now().Add(quiet + settleGrace)
	for {
		frame, err = s.Capture(ctx)
		if err != nil {
			return nil, false, err
		}
		change := Changed(reference, frame)
		if reference == nil || change.Dx() > cursorSize || change.Dy() > cursorSize {
			reference = frame
			changedAt = time.Now()
		}
		if time.Since(changedAt) >= quiet {
			return frame, true, nil
		}
		if time.Now().After(deadline) {
			return frame, false, nil
		}
		if err := sleep.For(ctx, settleInterval); err != nil {
			return nil, false, err
		}
	}
}

// Changed returns the smallest rectangle outside which two frames are the same.
// before may be nil.
func Changed(before, after *image.RGBA) (changed image.Rectangle) {
	if before == nil || before.Rect != after.Rect {
		return after.Rect
	}
	length := 4 * after.Rect.Dx()
	for y := range after.Rect.Dy() {
		a := before.Pix[y*before.Stride:][:length]
		b := after.Pix[y*after.Stride:][:length]
		if bytes.Equal(a, b) {
			continue
		}
		first, last := 0, length-1
		for a[first] == b[first] {
			first++
		}
		for a[last] == b[last] {
			last--
		}
		changed = changed.Union(image.Rect(first/4, y, last/4+1, y+1))
	}
	return changed
}
