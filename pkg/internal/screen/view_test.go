package screen

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func filled(width, height int, c color.Color) *image.RGBA {
	frame := image.NewRGBA(image.Rect(0, 0, width, height))
	paint(frame, frame.Rect, c)
	return frame
}

func paint(frame *image.RGBA, area image.Rectangle, c color.Color) {
	draw.Draw(frame, area, image.NewUniform(c), image.Point{}, draw.Src)
}

func toPPM(frame *image.RGBA) []byte {
	ppm := fmt.Appendf(nil, "P6\n%d %d\n255\n", frame.Rect.Dx(), frame.Rect.Dy())
	for pixel := range slices.Chunk(frame.Pix, 4) {
		ppm = append(ppm, pixel[:3]...)
	}
	return ppm
}

func TestAPixelOfThePictureShowsThePointItNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		frame := filled(rapid.IntRange(1, 200).Draw(t, "width"), rapid.IntRange(1, 200).Draw(t, "height"), color.Black)
		view := View{MaxSize: rapid.IntRange(40, 250).Draw(t, "size")}
		within := func(size image.Point) image.Point {
			return image.Pt(rapid.IntRange(0, size.X-1).Draw(t, "x"), rapid.IntRange(0, size.Y-1).Draw(t, "y"))
		}
		if whole := view.fit(frame.Rect).size; rapid.Bool().Draw(t, "zoom") {
			view.Region = image.Rectangle{within(whole), within(whole)}.Canon()
		}
		p, err := view.project(frame.Rect)
		if err != nil {
			t.Fatal(err)
		}
		pixel := within(p.size)
		point, err := p.locate(pixel)
		if err != nil {
			t.Fatal(err)
		}
		frame.Set(point.X, point.Y, color.White)
		picture, origin, _ := view.Render(frame)
		if size := picture.Rect.Size(); size != p.size || max(size.X, size.Y) > view.MaxSize || origin.Scale > 1 {
			t.Fatalf("a picture of %v of %+v", size, origin)
		}
		streamed, same, err := view.RenderPPM(bytes.NewReader(toPPM(frame)))
		if err != nil || same != origin || !bytes.Equal(streamed.Pix, picture.Pix) {
			t.Fatalf("the frame gives another picture as a PPM: %+v, %v", same, err)
		}
		if at := picture.Rect.Min.Add(pixel); picture.RGBAAt(at.X, at.Y).R == 0 {
			t.Fatalf("the pixel %v does not show the point %v", pixel, point)
		}
	})
}

func TestShrinkingKeepsColours(t *testing.T) {
	for _, c := range []color.RGBA{{255, 255, 255, 255}, {1, 128, 254, 255}} {
		picture, origin, err := View{}.Render(filled(1920, 1080, c))
		if err != nil || origin.Scale != 2.0/3 || !bytes.Equal(picture.Pix, filled(1280, 720, c).Pix) {
			t.Errorf("%v: a picture of %v at scale %v that begins with %v, %v",
				c, picture.Rect, origin.Scale, picture.At(0, 0), err)
		}
	}
}

func TestARegionMustBeOnThePicture(t *testing.T) {
	_, _, err := View{Region: image.Rect(1000, 0, 1281, 10)}.Render(filled(1920, 1080, color.Black))
	if !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("got %v", err)
	}
}

func TestEncode(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		colours, budget int
		want            string
	}{{256, 0, PNG}, {257, 0, PNG}, {2, 30_000, PNG}, {1 << 24, 30_000, JPEG}} {
		frame := filled(300, 200, color.Black)
		for i := 0; i < len(frame.Pix); i += 4 {
			n := random.IntN(c.colours)
			copy(frame.Pix[i:], []byte{byte(n), byte(n >> 8), byte(n >> 16)})
		}
		picture := frame.SubImage(image.Rect(7, 9, 290, 190)).(*image.RGBA)
		data, mime, err := Encode(picture, c.budget)
		if err != nil || mime != c.want || (c.budget > 0 && len(data) > c.budget) {
			t.Fatalf("%+v: %d bytes of %s, %v", c, len(data), mime, err)
		}
		decoded, _, err := image.Decode(bytes.NewReader(data))
		if err != nil || decoded.Bounds().Size() != picture.Rect.Size() {
			t.Fatalf("%+v: %v", c, err)
		}
		restored := filled(300, 200, color.Black)
		copy(restored.Pix, frame.Pix)
		draw.Draw(restored, picture.Rect, decoded, image.Point{}, draw.Src)
		if mime == PNG && !Changed(frame, restored).Empty() {
			t.Errorf("%+v: the picture changed", c)
		}
	}
}

// film is a screen that scrolls for some frames, and then only blinks a cursor.
type film struct {
	recorder
	moving, shown int
}

func (f *film) Capture(context.Context) (*image.RGBA, error) {
	f.shown++
	frame := filled(200, 100, color.Gray{uint8(min(f.shown, f.moving))})
	paint(frame, image.Rect(10, 10, 18, 26), color.Gray{uint8(f.shown % 2 * 255)})
	return frame, nil
}

func TestSettleOutwaitsMovementButNotACursor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frame, settled, err := Settle(t.Context(), &film{moving: 20}, 300*time.Millisecond)
		if err != nil || !settled || frame.RGBAAt(0, 0).R != 20 {
			t.Errorf("settled %v on frame %v, %v", settled, frame.At(0, 0), err)
		}
		frame, settled, err = Settle(t.Context(), &film{moving: 255}, 300*time.Millisecond)
		if err != nil || settled || frame == nil {
			t.Errorf("a screen that keeps moving: settled %v, %v", settled, err)
		}
	})
}

func TestChanged(t *testing.T) {
	before, after := filled(50, 50, color.Black), filled(50, 50, color.Black)
	after.Set(49, 3, color.White)
	after.Set(7, 20, color.RGBA{0, 0, 1, 255})
	if got := Changed(before, after); got != image.Rect(7, 3, 50, 21) {
		t.Errorf("got %v", got)
	}
}

func TestReadPPMKeepsPixelsThatLookLikeSpace(t *testing.T) {
	frame, err := ReadPPM(bytes.NewReader([]byte("P6\n1 2\n255\n\n \t\x01\x02\x03")))
	if err != nil || string(frame.Pix) != "\n \t\xff\x01\x02\x03\xff" {
		t.Errorf("got %v, %v", frame, err)
	}
}

func FuzzReadPPM(f *testing.F) {
	seeds := []string{"P6\n1 1\n255\nabc", "P6\n1 1\n255\nab", "P6\n65535 65535\n255\n", "P6\n-1 1\n255\n"}
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := ReadPPM(bytes.NewReader(data))
		if err == nil && (!frame.Opaque() || len(frame.Pix)/4*3 > len(data)) {
			t.Errorf("a frame of %v from %d bytes", frame.Rect, len(data))
		}
	})
}

func TestShrinkingAveragesEachChannel(t *testing.T) {
	frame := filled(3, 3, color.RGBA{0, 90, 255, 255})
	frame.Set(1, 1, color.RGBA{252, 0, 30, 255}) // a ninth of each new pixel
	got, _, err := View{MaxSize: 2}.Render(frame)
	nearlyEqual := func(a, b byte) bool { return max(a, b)-min(a, b) <= 1 }
	want := filled(2, 2, color.RGBA{28, 80, 230, 255})
	if err != nil || !slices.EqualFunc(got.Pix, want.Pix, nearlyEqual) {
		t.Errorf("got %v, %v", got, err)
	}
}

// BenchmarkConsole is the front's share of a screenshot of 1920x1080 full of text.
func BenchmarkConsole(b *testing.B) {
	random, pixels := rand.New(rand.NewPCG(1, 2)), make([]byte, 1920*1080*3)
	for i := 0; i < len(pixels); i += 3 {
		if i/3%1920 < 800 && random.IntN(4) == 0 {
			copy(pixels[i:], "\xaa\xaa\xaa")
		}
	}
	ppm := append([]byte("P6\n1920 1080\n255\n"), pixels...)
	for b.Loop() {
		picture, _, err := View{}.RenderPPM(bytes.NewReader(ppm))
		if err != nil {
			b.Fatal(err)
		}
		if _, _, err := Encode(picture, 0); err != nil {
			b.Fatal(err)
		}
	}
}
