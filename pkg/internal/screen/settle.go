package screen

import (
	"bytes"
	"context"
	"image"
	"time"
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
	var reference *image.RGBA
	var since time.Time
	for deadline := time.Now().Add(quiet + settleGrace); ; {
		if frame, err = s.Capture(ctx); err != nil {
			return nil, false, err
		}
		if change := Changed(reference, frame); reference == nil || change.Dx() > cursorSize || change.Dy() > cursorSize {
			reference, since = frame, time.Now()
		}
		if settled = time.Since(since) >= quiet; settled || time.Now().After(deadline) {
			return frame, settled, nil
		}
		if err := sleep(ctx, settleInterval); err != nil {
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
		a, b := before.Pix[y*before.Stride:][:length], after.Pix[y*after.Stride:][:length]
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

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
