package macagent

import (
	"context"
	"encoding/binary"
	"image"
	"image/color"
	"image/png"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// guest plays the agent's two roles.
type guest struct {
	picture image.Image
	status  int
	posted  []wire.MacEvent
	posters int
}

func (g *guest) exec(_ context.Context, exec wire.Exec, stdio agentclient.Stdio) (wire.Exit, error) {
	switch {
	case g.status != 0:
		_, err := io.WriteString(stdio.Stderr, "refused\x1b[2J")
		return wire.Exit{Code: g.status}, err
	case exec.Argv[1] == wire.CaptureFlag:
		return wire.Exit{}, png.Encode(stdio.Stdout, g.picture)
	}
	for g.posters++; ; {
		var event wire.MacEvent
		if _, err := io.WriteString(stdio.Stdout, "."); err != nil {
			return wire.Exit{}, err
		}
		if err := binary.Read(stdio.Stdin, binary.LittleEndian, &event); err != nil {
			return wire.Exit{}, err
		}
		g.posted = append(g.posted, event)
	}
}

func TestCaptureIsOpaque(t *testing.T) {
	picture := image.NewNRGBA(image.Rect(0, 0, 3, 2))
	picture.Set(2, 1, color.NRGBA{1, 2, 3, 255})
	frame, err := New("mac", (&guest{picture: picture}).exec).Capture(t.Context())
	if err != nil || frame.Rect != picture.Rect || !frame.Opaque() || frame.RGBAAt(2, 1) != (color.RGBA{1, 2, 3, 255}) {
		t.Errorf("got %v, %v", frame, err)
	}
	huge := &guest{picture: image.NewPaletted(image.Rect(0, 0, 8000, 4400), color.Palette{color.Black})}
	if _, err := New("mac", huge.exec).Capture(t.Context()); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("a picture larger than any display: %v", err)
	}
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	for status, want := range map[int]string{
		wire.ExitNoDesktop:    "`mirage set mac --vnc` (vm_configure) and restart it",
		wire.ExitNotPermitted: "`mirage prep mac`",
		1:                     "status 1",
	} {
		s := New("mac", (&guest{status: status}).exec)
		_, captureErr := s.Capture(t.Context())
		for _, err := range []error{captureErr, s.Send(t.Context(), screen.KeyEvent{Key: 'a', Down: true})} {
			if err == nil || !strings.Contains(err.Error()+errdefs.From(err).Hint, want) ||
				strings.Contains(err.Error(), "\x1b") {
				t.Errorf("status %d gave %q, want %s", status, err, want)
			}
		}
	}
}

func TestKeysCarryTheirModifiers(t *testing.T) {
	g := &guest{}
	s := New("mac", g.exec)
	defer s.Close()
	for _, event := range []screen.KeyEvent{
		{Key: screen.Super, Down: true}, {Key: screen.Shift, Down: true}, {Key: '$', Down: true},
		{Key: '$'}, {Key: screen.Shift}, {Key: screen.Super},
	} {
		if err := s.Send(t.Context(), event); err != nil {
			t.Fatal(err)
		}
	}
	const command, shift = 0x100000, 0x20000
	want := []wire.MacEvent{
		{Type: 10, Code: 0x37, Flags: command}, {Type: 10, Code: 0x38, Flags: command | shift},
		{Type: 10, Code: 0x15, Flags: command | shift}, {Type: 11, Code: 0x15, Flags: command | shift},
		{Type: 11, Code: 0x38, Flags: command}, {Type: 11, Code: 0x37},
	}
	if !slices.Equal(g.posted, want) || g.posters != 1 {
		t.Errorf("%d posters sent %+v", g.posters, g.posted)
	}
}

func TestEveryCharacterHasItsKey(t *testing.T) {
	// The rows of a US keyboard, with the codes of Carbon's kVK_ANSI constants.
	for _, row := range []struct {
		plain, shifted string
		codes          []int32
	}{
		{
			"`1234567890-=", "~!@#$%^&*()_+",
			[]int32{0x32, 0x12, 0x13, 0x14, 0x15, 0x17, 0x16, 0x1a, 0x1c, 0x19, 0x1d, 0x1b, 0x18},
		},
		{
			`qwertyuiop[]\`, "QWERTYUIOP{}|",
			[]int32{0x0c, 0x0d, 0x0e, 0x0f, 0x11, 0x10, 0x20, 0x22, 0x1f, 0x23, 0x21, 0x1e, 0x2a},
		},
		{"asdfghjkl;'", `ASDFGHJKL:"`, []int32{0x00, 0x01, 0x02, 0x03, 0x05, 0x04, 0x26, 0x28, 0x25, 0x29, 0x27}},
		{"zxcvbnm,./ ", "ZXCVBNM<>? ", []int32{0x06, 0x07, 0x08, 0x09, 0x0b, 0x2d, 0x2e, 0x2b, 0x2f, 0x2c, 0x31}},
	} {
		for i, want := range row.codes {
			for _, char := range []byte{row.plain[i], row.shifted[i]} {
				if key, _ := findKey(screen.Key(char)); key.code != want {
					t.Errorf("%q is key %#x, want %#x", char, key.code, want)
				}
			}
		}
	}
}

func TestThePointer(t *testing.T) {
	var (
		pointer translator
		got     []wire.MacEvent
		now     time.Time
	)
	at := func(x int, buttons ...screen.Buttons) {
		for _, held := range buttons {
			got = append(got, pointer.point(screen.PointerEvent{At: image.Pt(x, 0), Buttons: held}, now)...)
		}
	}
	at(0, screen.Left, 0, screen.Left, 0)
	now = now.Add(time.Second)
	at(0, screen.Left)
	at(9, screen.Left, 0, screen.Right, 0, screen.WheelDown, 0)
	want := []wire.MacEvent{
		{Type: 5}, {Type: 1, Clicks: 1}, {Type: 2, Clicks: 1}, {Type: 1, Clicks: 2}, {Type: 2, Clicks: 2},
		{Type: 1, Clicks: 1}, {Type: 6, X: 9}, {Type: 2, X: 9, Clicks: 1},
		{Type: 3, Code: 1, X: 9, Clicks: 1}, {Type: 4, Code: 1, X: 9, Clicks: 1}, {Type: 22, Code: -1, X: 9},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
