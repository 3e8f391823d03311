package screen

import "image"

// shrink scales an opaque image down by averaging the area under each new pixel,
// which keeps thin text legible. The general scalers that do as well take longer
// than all the rest of a screenshot.
func shrink(src *image.RGBA, size image.Point) *image.RGBA {
	dst := image.NewRGBA(image.Rectangle{Max: size})
	columns, sums := footprints(src.Rect.Dx(), size.X), make([]uint32, 4*src.Rect.Dx())
	for y, rows := range footprints(src.Rect.Dy(), size.Y) {
		clear(sums)
		for i, weight := range rows.weights {
			for x, value := range src.Pix[(rows.first+i)*src.Stride:][:len(sums)] {
				sums[x] += uint32(value) * weight
			}
		}
		for x, column := range columns {
			r, g, b := uint32(half), uint32(half), uint32(half)
			for i, weight := range column.weights {
				sum := sums[4*(column.first+i):][:3]
				r, g, b = r+sum[0]*weight, g+sum[1]*weight, b+sum[2]*weight
			}
			pixel := dst.Pix[y*dst.Stride+4*x:][:4]
			pixel[0], pixel[1], pixel[2], pixel[3] = byte(r/unit), byte(g/unit), byte(b/unit), 0xff
		}
	}
	return dst
}

// The weights along one axis add up to axisUnit, and over both to unit.
const (
	axisUnit = 1 << 12
	unit     = axisUnit * axisUnit
	half     = unit / 2
)

// footprint is how much each old pixel counts towards a new one, along one axis.
type footprint struct {
	first   int
	weights []uint32
}

func footprints(from, to int) []footprint {
	all := make([]footprint, to)
	for i := range all {
		// In units where an old pixel is `to` long and a new one `from`.
		start, end := i*from, (i+1)*from
		all[i].first = start / to
		given := 0
		for old := all[i].first; old*to < end; old++ {
			covered := (min((old+1)*to, end) - start) * axisUnit / from
			all[i].weights = append(all[i].weights, uint32(covered-given))
			given = covered
		}
	}
	return all
}
