package vm

import (
	"testing"
	"time"
)

func TestParseMB(t *testing.T) {
	for text, want := range map[string]int{
		"512M": 512, "2G": 2048, "2GiB": 2048, "1.5g": 1536, " 1 TB ": 1 << 20, "300": 300,
		"1.0000001M": 2, "0.000000001m": 1, "999999999T": 999999999 << 20,
		"": -1, "G": -1, "-1G": -1, "1,5G": -1, "2K": -1, "1e3": -1,
	} {
		if got, err := ParseMB(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d (%v), want %d", text, got, err, want)
		}
	}
}

func TestFormatBytes(t *testing.T) {
	for size, want := range map[int64]string{
		0:         "0 B",
		1023:      "1023 B",
		1024:      "1 KiB",
		1<<20 - 1: "1024 KiB",
		10 << 20:  "10 MiB",
		3 << 29:   "1.5 GiB",
		1 << 51:   "2048 TiB",
		-2048:     "-2048 B",
	} {
		if got := FormatBytes(size); got != want {
			t.Errorf("%d: got %q, want %q", size, got, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "0.5": time.Second / 2, "5m": 5 * time.Minute,
		"1h30m": 90 * time.Minute, "7d": 168 * time.Hour, "0": 0,
		"": -1, "d": -1, "-5s": -1, "soon": -1, "999999d": -1,
	} {
		if got, err := ParseDuration(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %v (%v), want %v", text, got, err, want)
		}
	}
}

func FuzzUnits(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "1h30m", "106751d", "1280x800"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mb, _ := ParseMB(text)
		duration, _ := ParseDuration(text)
		if mb < 0 || duration < 0 {
			t.Fatalf("%q is %d MiB or %v", text, mb, duration)
		}
		if display, err := ParseDisplay(text); err == nil {
			if again, err := ParseDisplay(display.String()); err != nil || again != display {
				t.Fatalf("%q is %v, then %v (%v)", text, display, again, err)
			}
		}
	})
}
