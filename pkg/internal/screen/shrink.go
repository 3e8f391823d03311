package screen

import (
	"encoding/binary"
	"image"
)

// shrink scales an opaque image down by averaging the area under each new pixel,
// which keeps thin text legible. The general scalers that do as well take longer
// than all the rest of a screenshot.
func shrink(dst *image.RGBA, from image.Point, source rowSource) {
	columns := footprints(from.X, dst.Rect.Dx())
	// sums is one new row at the old width: the weighted sum of the old rows under it.
	sums := make([]blend, from.X)
	for y, rows := range footprints(from.Y, dst.Rect.Dy()) {
		clear(sums)
		for i, weight := range rows.weights {
			addRow(sums, source(rows.first+i), weight)
		}
		narrowRow(dst.Pix[y*dst.Stride:], sums, columns)
	}
}

func addRow(sums []blend, row []byte, weight blend) {
	for x := range sums {
		sums[x] += spread(binary.LittleEndian.Uint32(row[4*x:4*x+4])) * weight
	}
}

// narrowRow scales a row of sums down to the new width.
func narrowRow(row []byte, sums []blend, columns []footprint) {
	for x, column := range columns {
		var sum blend
		for i, weight := range column.weights {
			sum += sums[column.first+i].mean() * weight
		}
		binary.LittleEndian.PutUint32(row[4*x:4*x+4], sum.mean().pixel())
	}
}

// blend gives each channel of a pixel 16 bits, so that one multiplication weighs
// all four. The weights along an axis add up to unit, so no channel overflows.
type blend uint64

const (
	unit     = 1 << 8
	lowBytes = 0x00ff_00ff_00ff_00ff
	halves   = 0x0080_0080_0080_0080
)

// spread moves each byte of a pixel into 16 bits of its own.
func spread(pixel uint32) blend { return (blend(pixel) | blend(pixel)<<24) & lowBytes }

// mean divides each channel of a weighted sum by unit, and rounds it.
func (b blend) mean() blend { return (b + halves) / unit & lowBytes }

// pixel undoes spread.
func (b blend) pixel() uint32 { return uint32(b | b>>24) }

// footprint is how much each old pixel counts towards a new one, along one axis.
type footprint struct {
	first   int
	weights []blend
}

// footprints returns the footprint of each new pixel, when from pixels shrink to to.
func footprints(from, to int) []footprint {
	all := make([]footprint, to)
	for i := range all {
		// In units where an old pixel is `to` long and a new one `from`.
		start, end := i*from, (i+1)*from
		all[i].first = start / to
		// Each weight is a step in a running total, so that rounding cannot change their sum.
		given := 0
		for old := all[i].first; old*to < end; old++ {
			covered := (min((old+1)*to, end) - start) * unit / from
			all[i].weights = append(all[i].weights, blend(covered-given))
			given = covered
		}
	}
	return all
}
