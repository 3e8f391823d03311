package agent

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// replayLimit is how much of a command's output is kept for a host that lost
	// its stream. It exceeds all that can be under way to the host.
	replayLimit = 4 << 20
	// These two keep many tiny writes from taking much more memory than the limit. Writes
	// are joined into one piece while that is smaller than joinBelow, and each piece counts
	// as pieceCost bytes more than its data.
	joinBelow = 16 << 10
	pieceCost = 64
)

// replay holds the end of a command's stdout and stderr, in their order.
// Offsets count the bytes of both from the command's start.
type replay struct {
	pieces []piece
	// end is the offset after the last output.
	end int64
	// cost is about the memory that the pieces take.
	cost int
}

// piece is a run of output of one kind. It is only ever appended to, so a slice of its data
// stays valid.
type piece struct {
	kind  wire.Kind
	start int64
	data  []byte
}

func (p piece) end() int64 { return p.start + int64(len(p.data)) }

func (r *replay) append(kind wire.Kind, data []byte) {
	if r.fitsLastPiece(kind, data) {
		last := &r.pieces[len(r.pieces)-1]
		last.data = append(last.data, data...)
	} else {
		r.pieces = append(r.pieces, piece{kind: kind, start: r.end, data: slices.Clone(data)})
		r.cost += pieceCost
	}
	r.end += int64(len(data))
	r.cost += len(data)
}

func (r *replay) fitsLastPiece(kind wire.Kind, data []byte) bool {
	if len(r.pieces) == 0 {
		return false
	}
	last := r.pieces[len(r.pieces)-1]
	return last.kind == kind && len(last.data)+len(data) < joinBelow
}

// trim drops old output to get within limit, but none from offset keep on.
func (r *replay) trim(limit int, keep int64) {
	for r.cost > limit && r.pieces[0].end() <= keep {
		r.cost -= len(r.pieces[0].data) + pieceCost
		r.pieces[0] = piece{}
		r.pieces = r.pieces[1:]
	}
}

// from returns the first output at or after offset that is still held. Where
// there is none, the piece is empty and starts at the end.
func (r *replay) from(offset int64) piece {
	i, _ := slices.BinarySearchFunc(r.pieces, offset, func(p piece, offset int64) int {
		if p.end() <= offset {
			return -1
		}
		return 1
	})
	if i == len(r.pieces) {
		return piece{start: r.end}
	}
	found := r.pieces[i]
	if offset > found.start {
		found.data = found.data[offset-found.start:]
		found.start = offset
	}
	return found
}

// tail returns up to limit bytes from the end of one kind of output.
func (r *replay) tail(kind wire.Kind, limit int) string {
	var text string
	for _, p := range slices.Backward(r.pieces) {
		if len(text) == limit {
			break
		}
		if p.kind == kind {
			text = string(p.data[max(0, len(p.data)+len(text)-limit):]) + text
		}
	}
	return text
}
