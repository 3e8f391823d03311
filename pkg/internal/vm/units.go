package vm

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// sizePattern captures the number and the unit of a size. It is stricter than go-units, which
// would also accept 1e3 and 2K.
var sizePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,9})?) ?([mgt](?:i?b)?)?$`)
})

// ParseMB reads a size such as 512M, 2G, 2GiB or 1.5g as MiB, rounded up. Units are powers
// of 1024, and a bare number is MiB.
func ParseMB(text string) (int, error) {
	parts := sizePattern().FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, errdefs.New(api.CodeInvalidArgument, "%q is not a size", text).
			WithHint("Write a size such as 512M, 2G or 1.5GiB.")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, err
	}
	// go-units gets only the unit. Given the number too, it would round down, and overflow
	// without an error from 8 EiB on.
	unitBytes, err := units.RAMInBytes("1" + cmp.Or(parts[2], "MiB"))
	if err != nil {
		return 0, err
	}
	return int(math.Ceil(number * float64(unitBytes/units.MiB))), nil
}

// ParseDuration reads a duration such as 90, 90s, 5m, 1h30m or 7d. A bare number
// is seconds.
func ParseDuration(text string) (time.Duration, error) {
	spelled := strings.TrimSpace(text)
	scale := time.Duration(1)
	if days, ok := strings.CutSuffix(spelled, "d"); ok && hasOnlyDigitsAndDots(days) {
		// Package time has no unit for days, so they are read as hours and multiplied.
		spelled = days + "h"
		scale = 24
	} else if hasOnlyDigitsAndDots(spelled) {
		spelled += "s"
	}
	duration, err := time.ParseDuration(spelled)
	if err != nil || duration < 0 || duration > math.MaxInt64/scale {
		return 0, errdefs.New(api.CodeInvalidArgument, "%q is not a duration", text).
			WithHint("Write a duration such as 90, 90s, 5m, 1h30m or 7d.")
	}
	return duration * scale, nil
}

func hasOnlyDigitsAndDots(text string) bool { return strings.Trim(text, "0123456789.") == "" }

// ParseDisplay reads a screen size such as 1280x800.
func ParseDisplay(text string) (Display, error) {
	widthText, heightText, _ := strings.Cut(strings.ToLower(text), "x")
	width, widthErr := strconv.Atoi(widthText)
	height, heightErr := strconv.Atoi(heightText)
	inRange := width >= 640 && width <= 7680 && height >= 480 && height <= 4320
	if widthErr != nil || heightErr != nil || !inRange {
		return Display{}, errdefs.New(api.CodeInvalidArgument, "%q is not a display size", text).
			WithHint("Write WIDTHxHEIGHT, from 640x480 to 7680x4320.")
	}
	return Display{Width: width, Height: height}, nil
}

func (d Display) String() string {
	if d == (Display{}) {
		return ""
	}
	return fmt.Sprintf("%dx%d", d.Width, d.Height)
}

// FormatBytes writes a size for people, such as 1.5 GiB.
func FormatBytes(n int64) string {
	text := units.CustomSize("%.1f %s", float64(n), units.KiB, []string{"B", "KiB", "MiB", "GiB", "TiB"})
	return strings.Replace(text, ".0 ", " ", 1)
}
