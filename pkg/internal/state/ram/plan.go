package ram

import (
	"cmp"
	"slices"
)

// The amounts of a plan, in pages.
const (
	// minBudget is how much any save may store beyond what has changed.
	minBudget = 24 << 20 / PageSize
	// smallLayer is what a layer must supply to be left alone for good. Two that are smaller
	// always fit the budget, so merging never stalls.
	smallLayer = minBudget / 2
)

// maxSmallLayers is how many small layers may pile up before they are merged.
const maxSmallLayers = 8

// fileUse is how much of an image or a layer a save would still use.
type fileUse struct {
	// stored is how many pages the file has, and live how many of them the guest still has.
	stored, live int
}

// plan is which earlier files a save does without. It stores their live pages again, from the
// guest's RAM. That keeps a stack short, and lets a file go once its snapshots have.
type plan struct {
	// newImage does without all of them.
	newImage bool
	// dropped has the places of layers in the stack.
	dropped []int
}

// makePlan plans a save in which changed pages differ from the stack and are not zero. What it
// stores on top of those is bounded by their number, so no save costs much more than its change.
func makePlan(stack []fileUse, changed int) plan {
	var live int
	for _, file := range stack {
		live += file.live
	}
	if len(stack) == 0 || live <= changed {
		return plan{newImage: true}
	}

	var layers []int
	smallLayers := 0
	for place := 1; place < len(stack); place++ {
		layers = append(layers, place)
		if stack[place].live < smallLayer {
			smallLayers++
		}
	}
	slices.SortStableFunc(layers, func(a, b int) int { return cmp.Compare(stack[a].live, stack[b].live) })

	var p plan
	budget := max(changed, minBudget)
	for _, place := range layers {
		layer := stack[place]
		isMostlyDead := layer.live <= layer.stored/2
		isOneTooMany := smallLayers >= maxSmallLayers && layer.live < smallLayer
		if (isMostlyDead || isOneTooMany) && layer.live <= budget {
			p.dropped = append(p.dropped, place)
			budget -= layer.live
		}
	}
	return p
}
