package screen

import (
	"cmp"
	"image"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// DefaultSize is the long side of a picture that models read well.
const DefaultSize = 1280

// View is a way of looking at a screen. The same view of the same screen always
// gives a picture of the same size, so nothing is kept between a screenshot and
// the input that refers to it.
type View struct {
	// MaxSize bounds the picture's long side; zero means DefaultSize. A picture
	// is never larger than what it shows.
	MaxSize int
	// Region, unless empty, is the part to show, in the pixels of the picture of
	// the whole screen. It comes out with as much detail as MaxSize allows.
	Region image.Rectangle
}

// projection maps a picture to the part of the screen that it shows.
type projection struct {
	source image.Rectangle
	size   image.Point
}

func (v View) project(screen image.Rectangle) (projection, error) {
	whole := v.fit(screen)
	if v.Region.Empty() {
		return whole, nil
	}
	if !v.Region.In(image.Rectangle{Max: whole.size}) {
		return projection{}, errdefs.New(api.CodeInvalidArgument,
			"the region of %dx%d at %d,%d is not inside the picture of %dx%d",
			v.Region.Dx(), v.Region.Dy(), v.Region.Min.X, v.Region.Min.Y, whole.size.X, whole.size.Y).
			WithHint("Give the region in the pixels of a screenshot of the whole screen.")
	}
	onScreen := func(p image.Point) image.Point {
		return image.Pt(p.X*screen.Dx()/whole.size.X, p.Y*screen.Dy()/whole.size.Y)
	}
	return v.fit(image.Rectangle{Min: onScreen(v.Region.Min), Max: onScreen(v.Region.Max)}), nil
}

// fit returns the largest picture of source that MaxSize allows.
func (v View) fit(source image.Rectangle) projection {
	limit := cmp.Or(v.MaxSize, DefaultSize)
	size := source.Size()
	if long := max(size.X, size.Y); long > limit {
		// Adding half of the divisor rounds to the nearest pixel.
		scale := func(side int) int { return max(1, (side*limit+long/2)/long) }
		size = image.Pt(scale(size.X), scale(size.Y))
	}
	return projection{source: source, size: size}
}

// locate returns the screen's pixel at the centre of a pixel of the picture.
func (p projection) locate(at image.Point) (image.Point, error) {
	if !at.In(image.Rectangle{Max: p.size}) {
		return at, errdefs.New(api.CodeInvalidArgument,
			"the point %d,%d is off the screen, whose picture is %dx%d",
			at.X, at.Y, p.size.X, p.size.Y).
			WithHint("Points are pixels of the picture from `mirage screenshot` (vm_screenshot), " +
				"counted from 0,0 at the top left.")
	}
	// The centre is half a pixel further on, so this counts in halves.
	x := (2*at.X + 1) * p.source.Dx() / (2 * p.size.X)
	y := (2*at.Y + 1) * p.source.Dy() / (2 * p.size.Y)
	return p.source.Min.Add(image.Pt(x, y)), nil
}

// Origin says what a picture was taken of.
type Origin struct {
	// Screen is the size of the whole screen.
	Screen image.Point
	// Scale is how many pixels of the picture there are to one of the screen.
	Scale float64
}

// Render returns the view's picture of a captured frame.
func (v View) Render(frame *image.RGBA) (*image.RGBA, Origin, error) {
	return v.render(frame.Rect.Size(), func(y int) []byte { return frame.Pix[y*frame.Stride:] })
}

// rowSource returns the RGBA pixels of one row, which are good until the next call.
// No call asks for a row above that of the call before.
type rowSource func(y int) []byte

func (v View) render(screen image.Point, rows rowSource) (*image.RGBA, Origin, error) {
	p, err := v.project(image.Rectangle{Max: screen})
	if err != nil {
		return nil, Origin{}, err
	}
	picture := image.NewRGBA(image.Rectangle{Max: p.size})
	shown := func(y int) []byte {
		row := rows(p.source.Min.Y + y)
		return row[4*p.source.Min.X : 4*p.source.Max.X]
	}
	if p.size != p.source.Size() {
		shrink(picture, p.source.Size(), shown)
	} else {
		for y := range p.size.Y {
			copy(picture.Pix[y*picture.Stride:], shown(y))
		}
	}
	scale := float64(max(p.size.X, p.size.Y)) / float64(max(p.source.Dx(), p.source.Dy()))
	return picture, Origin{Screen: screen, Scale: scale}, nil
}
