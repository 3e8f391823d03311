package wire

// MacAgentPath is where the agent is in a macOS guest.
const MacAgentPath = "/usr/local/libexec/mirage-guest"

// The arguments with which that program works the desktop. It is run by CallExec.
const (
	// CaptureFlag writes a PNG of the screen to stdout.
	CaptureFlag = "--capture"
	// InputFlag reads MacEvents from stdin. It writes one byte to stdout when it
	// is ready, and one for each event that it has posted.
	InputFlag = "--input"
)

// The exit codes of those two that the host can explain.
const (
	ExitNoDesktop    = 3
	ExitNotPermitted = 4
)

// MacEvent is a Core Graphics event, sent as its fields in little-endian order.
type MacEvent struct {
	// Type is a CGEventType, and Flags the CGEventFlags of the held modifiers.
	Type, Flags uint32
	// Code is a virtual key code, a mouse button, or the lines of a scroll.
	Code int32
	// X and Y are in pixels. Clicks is 2 for the second click of a double click.
	X, Y, Clicks int32
}

// The CGEventTypes that are not those of the mouse.
const (
	MacKeyDown = 10
	MacKeyUp   = 11
	MacScroll  = 22
)
