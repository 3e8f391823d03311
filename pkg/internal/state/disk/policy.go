package disk

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// This file decides which layers to merge.
//
// Each layer costs every VM that opens the chain time and memory. A merge costs space on the host,
// since snapshots keep the layers that it replaces. It always takes the uppermost frozen layers,
// because a frozen layer cannot be moved onto another.
//
// So layers are merged only with others of about their size. Small ones never cause a large one to
// be copied, and each time that a byte is copied, it ends up in a layer several times as large.

const (
	// MaxDepth is the most frozen overlays that PlanMerge leaves.
	MaxDepth = 24
	// minWeight is the size below which layers count as equal, since copying them costs little.
	minWeight = 2 << 20
)

// minGrowth returns how many times larger than its largest layer a merge has to be. The deeper the
// chain, the less is asked.
func minGrowth(depth int) int64 {
	switch {
	case depth <= 8:
		return 8
	case depth <= 12:
		return 6
	case depth <= 16:
		return 4
	default:
		return 2
	}
}

// Budget returns how many bytes a merge may copy after a guest has filled a layer with written
// bytes. luck is a random number above 0, and at most 1.
//
// A merge that is a hundred times the usual budget gets its turn once in a hundred tries. The
// chain can wait for that. Without the lottery, a snapshot that was taken just before a large
// merge would cause that merge again after every revert to it, and in every fork of it.
func Budget(written int64, luck float64) int64 {
	const (
		// copiesPerByte is about what a thousand snapshots need on average.
		copiesPerByte = 4
		least         = 4 << 20
		unlimited     = 1 << 62
	)
	usual := max(copiesPerByte*written, least)
	return int64(min(float64(usual)/luck, unlimited))
}

// PlanMerge returns how many of a disk's uppermost frozen overlays to merge, or 0. sizes are their
// StoredSizes, top first. Only a chain that is deeper than MaxDepth can exceed the budget.
func PlanMerge(sizes []int64, budget int64) int {
	candidates := candidatesFor(sizes)
	excess := len(sizes) - MaxDepth
	if excess > 0 {
		return mostEven(candidates[excess:]).layers
	}
	count := 0
	for _, c := range candidates {
		if c.bytes <= budget && c.weight >= minGrowth(len(sizes))*c.heaviest {
			count = c.layers
		}
	}
	return count
}

// candidate is a merge of some of the uppermost layers.
type candidate struct {
	layers int
	// bytes is the most that it copies.
	bytes int64
	// weight and heaviest are the sum and the largest of the sizes, each at least minWeight.
	weight, heaviest int64
}

func (c candidate) growth() float64 { return float64(c.weight) / float64(c.heaviest) }

// candidatesFor returns the merges of one layer, of two, and so on.
func candidatesFor(sizes []int64) (candidates []candidate) {
	var c candidate
	for _, size := range sizes {
		c.layers++
		c.bytes += size
		c.weight += max(size, minWeight)
		c.heaviest = max(c.heaviest, size, minWeight)
		candidates = append(candidates, c)
	}
	return candidates
}

// mostEven returns the candidate in which the largest layer has the smallest share.
func mostEven(candidates []candidate) candidate {
	return slices.MaxFunc(candidates, func(a, b candidate) int {
		return cmp.Compare(a.growth(), b.growth())
	})
}

// StoredSizes returns how much of the host's disk each of the layers in dir takes.
func StoredSizes(dir string, layers []string) ([]int64, error) {
	sizes := make([]int64, len(layers))
	for i, name := range layers {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		sizes[i] = hostfs.Allocated(info)
	}
	return sizes, nil
}

// Total returns the sum of sizes.
func Total(sizes []int64) (total int64) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// MergeIfDeeper returns a layer in dir that reads like top: that itself if its chain has at most
// depth layers, and otherwise one with a shorter chain.
func MergeIfDeeper(ctx context.Context, dir, top string, depth int) (string, error) {
	chain, err := Chain(dir, top)
	if err != nil || len(chain) <= depth {
		return top, err
	}
	sizes, err := StoredSizes(dir, chain[:len(chain)-1])
	if err != nil {
		return "", err
	}
	count := PlanMerge(sizes, 0)
	if count == 0 {
		return top, nil
	}
	return Merge(ctx, dir, chain[:count], chain[count])
}
