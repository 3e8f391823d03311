package screen

import (
	_ "embed"
	"fmt"
	"image"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/mirage/mirage/tests/rig"
)

//go:embed testdata/xsession.sh
var startX string

// button is a press or a release that the X server saw.
type button struct {
	event  string
	number int
	at     image.Point
}

func click(number, x, y int) []button {
	return []button{{"Press", number, image.Pt(x, y)}, {"Release", number, image.Pt(x, y)}}
}

var xevLine = regexp.MustCompile(`(?s)Button(Press|Release) event.*?root:\((\d+),(\d+)\).*?button (\d+)`)

// xSession is one sub-test's view of the X server in the VM "x".
type xSession struct {
	h *rig.Home
	// seen counts the logged buttons that are checked, or are from before the sub-test.
	seen int
}

// joinXSession ignores the buttons so far, and moves the pointer to the middle of the screen,
// where it is clear of the white square that the pictures are checked by.
func joinXSession(h *rig.Home) *xSession {
	x := &xSession{h: h}
	x.input("--max-size full move 960 540")
	x.seen = len(x.loggedButtons())
	return x
}

func (x *xSession) input(words string) { x.h.Run(strings.Fields("input x " + words)...) }

func (x *xSession) loggedButtons() [][]string {
	return xevLine.FindAllStringSubmatch(x.h.Sh("x", "cat /tmp/events"), -1)
}

// expect checks the next buttons that xev has logged.
func (x *xSession) expect(t *testing.T, want ...button) {
	t.Helper()
	var logged [][]string
	rig.Eventually(t, fmt.Sprint("X has seen ", want), func() bool {
		logged = x.loggedButtons()[x.seen:]
		return len(logged) >= len(want)
	})
	x.seen += len(logged)
	rig.Equal(t, "the number of events", len(logged), len(want))
	number := func(text string) int { n, _ := strconv.Atoi(text); return n }
	for i, match := range logged {
		got := button{match[1], number(match[4]), image.Pt(number(match[2]), number(match[3]))}
		if got != want[i] {
			t.Errorf("X saw %v, want %v", got, want[i])
		}
	}
}

// whiteArea returns the box around all white pixels of a picture.
func whiteArea(picture image.Image) (area image.Rectangle) {
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			if r, _, _, _ := picture.At(x, y).RGBA(); r == 0xffff {
				area = area.Union(image.Rect(x, y, x+1, y+1))
			}
		}
	}
	return area
}

func TestXSession(t *testing.T) {
	h := rig.New(t)
	root := rig.DebianRoot(t, "xserver-xorg-core", "xserver-xorg-input-evdev",
		"x11-apps", "x11-utils", "x11-xserver-utils")
	h.Run("image", "import", root, "xorg")
	h.Run("create", "x", "--image", "xorg", "--cpus", "1", "--memory", "512M", "--display", "1920x1080", "--start")
	h.Sh("x", startX)

	t.Run("full size", func(t *testing.T) {
		x := joinXSession(h.In(t))
		x.input("--max-size full click 100 200")
		x.expect(t, click(1, 100, 200)...)
		x.input("--max-size full click 1919 1079 --button right --count 2")
		x.expect(t, append(click(3, 1919, 1079), click(3, 1919, 1079)...)...)
		x.input("--max-size full drag 0 0 777 555 --button middle")
		x.expect(t, button{"Press", 2, image.Pt(0, 0)}, button{"Release", 2, image.Pt(777, 555)})
		x.input("--max-size full scroll 960 540 down 2")
		x.expect(t, append(click(5, 960, 540), click(5, 960, 540)...)...)
	})
	t.Run("scaled", func(t *testing.T) {
		h := h.In(t)
		x := joinXSession(h)
		var picture image.Image
		square := image.Rect(1000, 200, 1060, 260)
		rig.Eventually(t, "the scaled picture shows the square", func() bool {
			picture = screenshot(t, h, "x")
			return whiteArea(picture) == square
		})
		rig.Equal(t, "size", picture.Bounds().Size(), image.Pt(1280, 720))
		x.input(fmt.Sprint("click ", square.Min.X-10, square.Min.Y))
		x.expect(t, click(1, 1485, 300)...)
		x.input("drag 100 100 1200 700")
		x.expect(t, button{"Press", 1, image.Pt(150, 150)}, button{"Release", 1, image.Pt(1800, 1050)})
		x.input("--max-size 480 scroll 100 50 up 1")
		x.expect(t, click(4, 402, 202)...)
	})
	t.Run("zoomed", func(t *testing.T) {
		h := h.In(t)
		x := joinXSession(h)
		const region = "900,100,200,200"
		var square image.Rectangle
		rig.Eventually(t, "X has drawn the square", func() bool {
			square = whiteArea(screenshot(t, h, "x", "--region", region))
			return !square.Empty()
		})
		rig.Equal(t, "the square", square, image.Rect(150, 150, 240, 240))
		x.input("--region " + region + " click 140 150")
		x.expect(t, click(1, 1490, 300)...)
	})
	t.Run("from the page", func(t *testing.T) {
		h := h.In(t)
		x := joinXSession(h)
		defer h.Run("view", "--stop")
		page := openTab(t, rig.JSON[struct{ URL string }](h, "view", "x").URL)
		page.do(press("#take-over"))
		page.awaitText("take-over", "Hand back")
		var left, top, width float64
		const canvasPlace = `(({x, y, width}) => [x, y, width].join(" "))` +
			`(document.querySelector("canvas").getBoundingClientRect())`
		_, err := fmt.Sscan(page.evaluate(canvasPlace), &left, &top, &width)
		rig.Must(t, err)
		page.do(chromedp.MouseClickXY(left+600.5*width/1920, top+700.5*width/1920, chromedp.ButtonRight))
		x.expect(t, click(3, 600, 700)...)
	})
}
