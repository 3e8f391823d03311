package vm

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

var sizePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,9})?) ?(?:([mgt])(?:i?b)?)?$`)
})

// ParseMB reads a size such as 512M, 2G, 2GiB or 1.5g as MiB. Units are powers
// of 1024, and a bare number is MiB.
func ParseMB(text string) (int, error) {
	parts := sizePattern().FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, errdefs.New(api.CodeInvalidArgument, "%q is not a size", text).WithHint("Write a size such as 512M, 2G or 1.5GiB.")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, err
	}
	return int(math.Ceil(math.Ldexp(number, 10*strings.Index("mgt", parts[2])))), nil
}

// ParseDuration reads a duration such as 90, 90s, 5m, 1h30m or 7d. A bare number
// is seconds.
func ParseDuration(text string) (time.Duration, error) {
	spelled, scale := strings.TrimSpace(text), time.Duration(1)
	if days, ok := strings.CutSuffix(spelled, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		spelled, scale = days+"h", 24
	} else if strings.Trim(spelled, "0123456789.") == "" {
		spelled += "s"
	}
	duration, err := time.ParseDuration(spelled)
	if err != nil || duration < 0 || duration > math.MaxInt64/scale {
		return 0, errdefs.New(api.CodeInvalidArgument, "%q is not a duration", text).WithHint("Write a duration such as 90, 90s, 5m, 1h30m or 7d.")
	}
	return duration * scale, nil
}

// ParseDisplay reads a screen size such as 1280x800.
func ParseDisplay(text string) (Display, error) {
	w, h, _ := strings.Cut(strings.ToLower(text), "x")
	width, errWidth := strconv.Atoi(w)
	height, errHeight := strconv.Atoi(h)
	if errWidth != nil || errHeight != nil || width < 640 || height < 480 || width > 7680 || height > 4320 {
		return Display{}, errdefs.New(api.CodeInvalidArgument, "%q is not a display size", text).
			WithHint("Write WIDTHxHEIGHT, from 640x480 to 7680x4320.")
	}
	return Display{width, height}, nil
}

func (d Display) String() string {
	if d == (Display{}) {
		return ""
	}
	return fmt.Sprintf("%dx%d", d.Width, d.Height)
}

// FormatBytes writes a size for people, such as 1.5 GiB.
func FormatBytes(n int64) string {
	value, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + units[0]
}
