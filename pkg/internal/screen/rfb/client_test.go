package rfb

import (
	"bytes"
	"encoding/hex"
	"image"
	"image/color"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// A conversation is written in hexadecimal: what the server says after ">",
// and what it must hear after "<". Real servers are in tests/screen.
const (
	version38 = "524642203030332e3030380a"
	format    = "< 00000000 2018 0001 00ff00ff00ff 100800 000000"
	encodings = "< 0200 0004 00000000 ffffff21 ffffff11 ffffff20"
	// opening is that of a server with no password and a screen of 2x1.
	opening = "> " + version38 + "< " + version38 + "> 0101 < 01 > 00000000 < 01 > 00020001" + noFormat
	// noFormat stands for the server's own pixel format.
	noFormat = "00000000000000000000000000000000"
	asQEMU   = "00000004 51454d55" + format + encodings
	asApple  = "00000000" + format + encodings
	nudge    = "04000000 00ffffff"
	redBlue  = "> 0000 0001 0000000000020001 00000000 0000ff00 ff000000"
)

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return data
}

// converse runs a client against a server that plays a conversation.
func converse(t *testing.T, conversation string, use func(*testing.T, screen.Screen, error)) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		defer ours.Close()
		go func() {
			defer theirs.Close()
			for turn := range strings.SplitSeq(conversation, ">") {
				says, hears, _ := strings.Cut(turn, "<")
				if says := unhex(says); len(says) > 0 {
					_, _ = theirs.Write(says)
				}
				want := unhex(strings.ReplaceAll(hears, "<", ""))
				got := make([]byte, len(want))
				if _, err := io.ReadFull(theirs, got); err != nil || !bytes.Equal(got, want) {
					t.Errorf("the server heard %x, %v, want %x", got, err, want)
					return
				}
			}
			synctest.Wait()
		}()
		s, err := Connect(t.Context(), ours, "password, of which 8 bytes count")
		use(t, s, err)
	})
}

func expectPixels(t *testing.T, s screen.Screen, want ...color.RGBA) {
	t.Helper()
	frame, err := s.Capture(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got []color.RGBA
	for p := range slices.Chunk(frame.Pix, 4) {
		got = append(got, color.RGBA{p[0], p[1], p[2], p[3]})
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

var red, blue = color.RGBA{255, 0, 0, 255}, color.RGBA{0, 0, 255, 255}

func TestLaterCapturesFromQEMUAskOnlyForChanges(t *testing.T) {
	const padded = "> 0000 0001 0001000000020002 00000000 0000ff00 11111100 22222200 33333300"
	converse(t, opening+asQEMU+"< 0300 0000000000020001"+nudge+redBlue+
		"< 0301 0000000000020001 0300 0000000000010001"+nudge+padded,
		func(t *testing.T, s screen.Screen, _ error) {
			expectPixels(t, s, red, blue)
			expectPixels(t, s, red, red)
		})
}

func TestAServerThatAsksForAPasswordAndSendsItsSizeFirst(t *testing.T) {
	const (
		version33 = "524642203030332e3030330a"
		// The answer is that of `openssl enc -des-ecb -K 0e86ceceeef64e26`.
		challenge = "> 00000002 000102030405060708090a0b0c0d0e0f < b866924125c8eebb9debc1db61c538e2 > 00000000"
		resize    = "> 0000 ffff 0000000000020001 ffffff21 0000000000010001 ffffff11 " +
			"1122334480 0000000000000000 ffffff20"
		chatter = "> 02 03000000 00000002 6869"
	)
	converse(t, "> "+version33+"< "+version33+challenge+"< 01 > 00090009"+noFormat+asApple+
		"< 0300 0000000000090009"+resize+"< 0300 0000000000020001"+chatter+redBlue,
		func(t *testing.T, s screen.Screen, _ error) { expectPixels(t, s, red, blue) })
}

func TestShiftWakesASleepingDisplay(t *testing.T) {
	const request, black = "< 0300 0000000000020001", "> 0000 0001 0000000000020001 00000000 00000000 00000000"
	converse(t, opening+asApple+request+black+"< 04010000 0000ffe1 04000000 0000ffe1"+request+redBlue,
		func(t *testing.T, s screen.Screen, _ error) { expectPixels(t, s, red, blue) })
}

func TestCloseWaitsForEventsToArrive(t *testing.T) {
	conversation := opening + asApple + "< 04010000 0000ffe9 0504 00010000 0300 0000000000020001" + redBlue
	converse(t, conversation, func(t *testing.T, s screen.Screen, _ error) {
		err := s.Send(t.Context(),
			screen.KeyEvent{Key: screen.Super, Down: true},
			screen.PointerEvent{At: image.Pt(1, 0), Buttons: screen.Right})
		if err != nil || s.Close() != nil {
			t.Error(err)
		}
	})
}

func TestRefusals(t *testing.T) {
	const hello, request = "> " + version38 + "< " + version38, "< 0300 0000000000020001"
	const challenge = "> 000102030405060708090a0b0c0d0e0f < b866924125c8eebb9debc1db61c538e2 "
	for conversation, want := range map[string]api.Code{
		"> 485454502f312e3120343030":                      api.CodeUnsupported,
		hello + "> 011e":                                  api.CodeUnsupported,
		hello + "> 0102 < 02 " + challenge + "> 00000001": api.CodeDenied,
		opening + "7fffffff":                              api.CodeUnsupported,
		opening + asApple + request + "> 0000 0001 00000000ffffffff ffffff21":    api.CodeUnsupported,
		opening + asApple + request + "> 0000 0001 0000000000020001 00000010":    api.CodeUnsupported,
		opening + asApple + request + "> 0000 0001 0000000000020001 00000000 00": api.CodeUnavailable,
	} {
		converse(t, conversation, func(t *testing.T, s screen.Screen, err error) {
			if err == nil {
				_, err = s.Capture(t.Context())
			}
			if !errdefs.Is(err, want) {
				t.Errorf("%s: got %v, want %s", conversation, err, want)
			}
		})
	}
}

type playback struct {
	io.Reader
	io.Writer
}

func (playback) Close() error { return nil }

func FuzzServer(f *testing.F) {
	f.Add(unhex(version38 + "0101 00000000 00020001" + noFormat + "00000004 51454d55" +
		redBlue[1:] + "0000 0001 0000000000030003 ffffff21"))
	f.Fuzz(func(t *testing.T, said []byte) {
		s, err := Connect(t.Context(), playback{bytes.NewReader(said), io.Discard}, "")
		for err == nil {
			var frame *image.RGBA
			frame, err = s.Capture(t.Context())
			if err == nil && (frame.Rect.Empty() || len(frame.Pix) > 4*screen.MaxPixels) {
				t.Fatalf("a frame of %v", frame.Rect)
			}
		}
		if errdefs.Is(err, api.CodeInternal) {
			t.Errorf("an error of no class: %v", err)
		}
	})
}
