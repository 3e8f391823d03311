package disk

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
	// policySeeds is how many random histories each test plays.
	policySeeds = 50
)

// history is a chain of which only the sizes exist. No layer overwrites another, which is the
// worst case, unless a merged layer would be larger than the disk.
type history struct {
	random   *rand.Rand
	diskSize int64
	// sizes are top first.
	sizes []int64

	written, copied, largestCopy int64
	deepest                      int
}

func newHistory(seed uint64, sizes ...int64) *history {
	return &history{random: rand.New(rand.NewPCG(seed, 1)), diskSize: math.MaxInt64, sizes: sizes}
}

// snapshot freezes a layer of a running VM.
func (h *history) snapshot(size int64) {
	h.freeze(size)
	h.merge(size)
}

// snapshotAtRest freezes a layer of a stopped VM, and starts that again.
func (h *history) snapshotAtRest(size int64) {
	h.freeze(size)
	h.merge(0)
}

func (h *history) freeze(size int64) {
	h.sizes = slices.Concat([]int64{size}, h.sizes)
	h.written += max(size, minWeight)
}

func (h *history) merge(written int64) {
	count := PlanMerge(h.sizes, Budget(written, 1-h.random.Float64()))
	if count > 0 {
		merged := min(Total(h.sizes[:count]), h.diskSize)
		h.sizes = slices.Concat([]int64{merged}, h.sizes[count:])
		h.copied += merged
		h.largestCopy = max(h.largestCopy, merged)
	}
	h.deepest = max(h.deepest, len(h.sizes))
}

func (h *history) copiesPerByte() float64 { return float64(h.copied) / float64(h.written) }

// sizePatterns give the size of the layer that each step freezes.
var sizePatterns = map[string]func(random *rand.Rand, step int) int64{
	"empty":     func(*rand.Rand, int) int64 { return 12 << 10 },
	"small":     func(*rand.Rand, int) int64 { return 2 * mebibyte },
	"large":     func(*rand.Rand, int) int64 { return gibibyte },
	"noisy":     func(r *rand.Rand, _ int) int64 { return r.Int64N(20 * mebibyte) },
	"any scale": func(r *rand.Rand, _ int) int64 { return 64 << 10 << r.IntN(16) },
	"growing":   func(_ *rand.Rand, step int) int64 { return int64(step) * mebibyte },
	"shrinking": func(_ *rand.Rand, step int) int64 { return int64(1000-step) * mebibyte },
	"tripling":  func(_ *rand.Rand, step int) int64 { return mebibyte * int64(math.Pow(3, float64(step%9))) },
	"halving":   func(_ *rand.Rand, step int) int64 { return 16 * gibibyte >> (step % 20) },
	"rare bursts": func(r *rand.Rand, _ int) int64 {
		if r.IntN(40) == 0 {
			return r.Int64N(4 * gibibyte)
		}
		return mebibyte
	},
}

func TestAnySeriesStaysShallowAndCopiesEachByteAFewTimes(t *testing.T) {
	steps := map[string]func(*history, int64){
		"running": (*history).snapshot,
		"stopped": (*history).snapshotAtRest,
	}
	for pattern, sizeAt := range sizePatterns {
		for state, snapshot := range steps {
			t.Run(fmt.Sprintf("%s, %s", pattern, state), func(t *testing.T) {
				for seed := range uint64(policySeeds) {
					h := newHistory(seed)
					for step := range 1000 {
						snapshot(h, sizeAt(h.random, step))
					}
					if h.deepest > MaxDepth || h.copiesPerByte() > 5 {
						t.Errorf("seed %d: depth %d, %.1f copies of each byte", seed, h.deepest, h.copiesPerByte())
					}
				}
			})
		}
	}
}

func TestAHundredSmallSnapshotsCostLittle(t *testing.T) {
	for seed := range uint64(policySeeds) {
		h := newHistory(seed, 2*gibibyte)
		for range 100 {
			h.snapshot(mebibyte + h.random.Int64N(mebibyte))
		}
		if h.deepest > 18 || h.copiesPerByte() > 2 {
			t.Errorf("seed %d: depth %d, %.1f copies of each byte", seed, h.deepest, h.copiesPerByte())
		}
	}
}

func TestSmallSnapshotsNeverCopyALargeLayer(t *testing.T) {
	for seed := range uint64(policySeeds) {
		h := newHistory(seed)
		for range seed {
			h.snapshot(mebibyte)
		}
		h.snapshot(4 * gibibyte)
		for range 1000 {
			h.snapshot(mebibyte + h.random.Int64N(mebibyte))
		}
		if h.largestCopy >= 4*gibibyte {
			t.Fatalf("seed %d: the large layer was copied", seed)
		}
	}
}

func TestRevertsDoNotRepeatALargeMerge(t *testing.T) {
	const reverts = 10000
	due := slices.Repeat([]int64{100 * mebibyte}, 10)
	if PlanMerge(due, math.MaxInt64) != len(due) {
		t.Fatal("no merge is due")
	}
	h := newHistory(1)
	for range reverts {
		h.sizes = due
		h.merge(0)
		h.snapshot(mebibyte)
	}
	if perRevert := h.copied / reverts; perRevert > 16*mebibyte {
		t.Errorf("each revert copies %d MiB", perRevert/mebibyte)
	}
}

func TestOverwrittenDataDoesNotPileUp(t *testing.T) {
	for pattern, sizeAt := range sizePatterns {
		h := newHistory(1)
		h.diskSize = 256 * mebibyte
		var most int64
		for step := range 20000 {
			h.snapshot(min(sizeAt(h.random, step%1000), h.diskSize))
			most = max(most, Total(h.sizes))
		}
		if h.deepest > MaxDepth || most > 16*h.diskSize {
			t.Errorf("%s: depth %d, and %d times the disk's size", pattern, h.deepest, most/h.diskSize)
		}
	}
}

func TestAnyChainEndsWithinTheLimit(t *testing.T) {
	for seed := range uint64(policySeeds) {
		h := newHistory(seed)
		for step := range MaxDepth + 1 + h.random.IntN(200) {
			h.freeze(sizePatterns["any scale"](h.random, step))
		}
		if left := len(h.sizes) - PlanMerge(h.sizes, 0) + 1; left > MaxDepth {
			t.Fatalf("seed %d: %d of %d layers are left", seed, left, len(h.sizes))
		}
	}
}
