package desktop

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"github.com/ebitengine/purego"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// eventPause keeps applications from dropping events that come too fast.
const eventPause = 5 * time.Millisecond

// graphics is the part of Core Graphics that posts events. A CGPoint travels in
// the registers of two doubles, and is declared as those.
type graphics struct {
	mayPost    func() bool
	newKey     func(source uintptr, code uint16, down bool) uintptr
	newMouse   func(source uintptr, kind uint32, x, y float64, button uint32) uintptr
	newScroll  func(source uintptr, unit, wheels uint32, first, second, third int32) uintptr
	setFlags   func(event uintptr, flags uint64)
	setField   func(event uintptr, field uint32, value int64)
	post       func(tap uint32, event uintptr)
	release    func(object uintptr)
	display    func() uint32
	copyMode   func(display uint32) uintptr
	modePoints func(mode uintptr) uint
	modePixels func(mode uintptr) uint
}

func openGraphics() (*graphics, error) {
	const path = "/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics"
	library, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	var g graphics
	purego.RegisterLibFunc(&g.mayPost, library, "CGPreflightPostEventAccess")
	purego.RegisterLibFunc(&g.newKey, library, "CGEventCreateKeyboardEvent")
	purego.RegisterLibFunc(&g.newMouse, library, "CGEventCreateMouseEvent")
	purego.RegisterLibFunc(&g.newScroll, library, "CGEventCreateScrollWheelEvent2")
	purego.RegisterLibFunc(&g.setFlags, library, "CGEventSetFlags")
	purego.RegisterLibFunc(&g.setField, library, "CGEventSetIntegerValueField")
	purego.RegisterLibFunc(&g.post, library, "CGEventPost")
	purego.RegisterLibFunc(&g.display, library, "CGMainDisplayID")
	purego.RegisterLibFunc(&g.copyMode, library, "CGDisplayCopyDisplayMode")
	purego.RegisterLibFunc(&g.modePoints, library, "CGDisplayModeGetWidth")
	purego.RegisterLibFunc(&g.modePixels, library, "CGDisplayModeGetPixelWidth")
	purego.RegisterLibFunc(&g.release, purego.RTLD_DEFAULT, "CFRelease")
	return &g, nil
}

// postEvents serves wire.InputFlag, from inside the user's session.
func postEvents() (code int, err error) {
	g, err := openGraphics()
	if err != nil {
		return 1, err
	}
	if !g.mayPost() {
		return wire.ExitNotPermitted, errors.New("macOS does not let the agent send input")
	}
	scale := g.pointsPerPixel()
	for {
		// The dot tells the host that the next event may come.
		if _, err := os.Stdout.WriteString("."); err != nil {
			return 1, err
		}
		var event wire.MacEvent
		err := binary.Read(os.Stdin, binary.LittleEndian, &event)
		if errors.Is(err, io.EOF) {
			return 0, nil
		}
		if err != nil {
			return 1, err
		}
		if err := g.send(event, scale); err != nil {
			return 1, err
		}
		time.Sleep(eventPause)
	}
}

func (g *graphics) pointsPerPixel() float64 {
	mode := g.copyMode(g.display())
	if mode == 0 {
		return 1
	}
	defer g.release(mode)
	return float64(g.modePoints(mode)) / float64(max(g.modePixels(mode), 1))
}

func (g *graphics) send(event wire.MacEvent, scale float64) error {
	const (
		hardwareTap = 0 // kCGHIDEventTap
		lineUnit    = 1 // kCGScrollEventUnitLine
		clickState  = 1 // kCGMouseEventClickState
	)
	var object uintptr
	switch event.Type {
	case wire.MacKeyDown, wire.MacKeyUp:
		object = g.newKey(0, uint16(event.Code), event.Type == wire.MacKeyDown)
	case wire.MacScroll:
		object = g.newScroll(0, lineUnit, 1, event.Code, 0, 0)
	default:
		x, y := float64(event.X)*scale, float64(event.Y)*scale
		object = g.newMouse(0, event.Type, x, y, uint32(event.Code))
	}
	if object == 0 {
		return errors.New("macOS did not make the event")
	}
	defer g.release(object)
	if event.Clicks > 0 {
		g.setField(object, clickState, int64(event.Clicks))
	}
	g.setFlags(object, uint64(event.Flags))
	g.post(hardwareTap, object)
	return nil
}
