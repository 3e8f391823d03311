package screen

import (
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
		return projection{}, errdefs.New(api.CodeInvalidArgument, "the region of %dx%d at %d,%d is not inside the picture of %dx%d",
			v.Region.Dx(), v.Region.Dy(), v.Region.Min.X, v.Region.Min.Y, whole.size.X, whole.size.Y).
			WithHint("Give the region in the pixels of a screenshot of the whole screen.")
	}
	corner := func(p image.Point) image.Point {
		return image.Pt(p.X*screen.Dx()/whole.size.X, p.Y*screen.Dy()/whole.size.Y)
	}
	return v.fit(image.Rectangle{corner(v.Region.Min), corner(v.Region.Max)}), nil
}

func (v View) fit(source image.Rectangle) projection {
	limit, size := v.MaxSize, source.Size()
	if limit == 0 {
		limit = DefaultSize
	}
	if long := max(size.X, size.Y); long > limit {
		size = image.Pt(max(1, (size.X*limit+long/2)/long), max(1, (size.Y*limit+long/2)/long))
	}
	return projection{source, size}
}

// locate returns the screen's pixel at the centre of a pixel of the picture.
func (p projection) locate(at image.Point) (image.Point, error) {
	if !at.In(image.Rectangle{Max: p.size}) {
		return at, errdefs.New(api.CodeInvalidArgument, "the point %d,%d is off the screen, whose picture is %dx%d", at.X, at.Y, p.size.X, p.size.Y).
			WithHint("Points are pixels of the picture from `mirage screenshot` (vm_screenshot), counted from 0,0 at the top left.")
	}
	return p.source.Min.Add(image.Pt((2*at.X+1)*p.source.Dx()/(2*p.size.X), (2*at.Y+1)*p.source.Dy()/(2*p.size.Y))), nil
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
// It is never asked to go back up.
type rowSource func(y int) []byte

func (v View) render(screen image.Point, rows rowSource) (*image.RGBA, Origin, error) {
	p, err := v.project(image.Rectangle{Max: screen})
	if err != nil {
		return nil, Origin{}, err
	}
	picture := image.NewRGBA(image.Rectangle{Max: p.size})
	shown := func(y int) []byte { return rows(p.source.Min.Y + y)[4*p.source.Min.X : 4*p.source.Max.X] }
	if p.size != p.source.Size() {
		shrink(picture, p.source.Size(), shown)
	} else {
		for y := range p.size.Y {
			copy(picture.Pix[y*picture.Stride:], shown(y))
		}
	}
	return picture, Origin{screen, float64(max(p.size.X, p.size.Y)) / float64(max(p.source.Dx(), p.source.Dy()))}, nil
}
