package rfb

import (
	"image"
	"strings"

	"github.com/mirage/mirage/pkg/internal/screen"
)

// dialect is all that differs between servers.
type dialect struct {
	// mergesRequests says that one update answers all requests so far.
	mergesRequests bool
	// nudge follows each request, to have it answered soon.
	nudge []byte
	// queuesKeys says that a whole keystroke can be sent at once. A busy guest
	// then never sees a key down for long enough to repeat it.
	queuesKeys bool
	// sleeps says that a black screen may be one that a key would wake.
	sleeps bool
	// scalesPointer says that the server passes points on as fractions of the
	// screen, with its width padded to a multiple of 16, and rounds them down.
	scalesPointer bool
	// keysyms has the keys that the server knows by another code.
	keysyms map[screen.Key]uint32
}

const (
	metaLeft   = 0xffe7
	altLeft    = 0xffe9
	voidSymbol = 0xffffff
)

func dialectOf(desktopName string) dialect {
	if strings.HasPrefix(desktopName, "QEMU") {
		return dialect{
			mergesRequests: true,
			// QEMU checks a still screen less and less often, down to every three seconds,
			// until there is input. Releasing a key that does not exist counts as input.
			nudge:         keyMessage(voidSymbol, false),
			queuesKeys:    true,
			scalesPointer: true,
		}
	}
	// Apple's server, as other clients use it. It takes Alt_L for Command, which is
	// how Tart's images are built, and Meta_L for Option.
	return dialect{
		sleeps:  true,
		keysyms: map[screen.Key]uint32{screen.Super: altLeft, screen.Alt: metaLeft},
	}
}

func (d dialect) keysym(key screen.Key) uint32 {
	if keysym, ok := d.keysyms[key]; ok {
		return keysym
	}
	return uint32(key)
}

// aim returns what to tell the server so that the guest's pointer lands at a pixel.
func (d dialect) aim(at, size image.Point) image.Point {
	if !d.scalesPointer {
		return at
	}
	// Aim at the pixel's far corner, which the server's rounding down moves just inside it.
	paddedWidth := (size.X + 15) / 16 * 16
	return image.Pt((at.X+1)*paddedWidth/size.X, at.Y+1)
}
