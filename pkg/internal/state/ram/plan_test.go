package ram

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const mib = 1 << 20 / PageSize

// applyPlan returns the stack after a save, and how many pages that save stores.
func applyPlan(stack []fileUse, changed int) (after []fileUse, stored int) {
	p := makePlan(stack, changed)
	stored = changed
	for place, file := range stack {
		if p.newImage || slices.Contains(p.dropped, place) {
			stored += file.live
		} else {
			after = append(after, file)
		}
	}
	return append(after, fileUse{stored: stored, live: stored}), stored
}

func TestNoSaveStoresMuchMoreThanItsChangeAndStacksStayShort(t *testing.T) {
	const size = 2048 * mib
	rapid.Check(t, func(t *rapid.T) {
		stack := []fileUse{{stored: size, live: size}}
		for range 300 {
			// The guest overwrites part of what one file supplies.
			victim := &stack[rapid.IntRange(0, len(stack)-1).Draw(t, "file")]
			most := rapid.SampledFrom([]int{mib, 20 * mib, size}).Draw(t, "most")
			changed := rapid.IntRange(0, min(most, victim.live)).Draw(t, "changed")
			victim.live -= changed

			var stored int
			stack, stored = applyPlan(stack, changed)
			if stored > changed+max(changed, minBudget) {
				t.Fatalf("it stored %d pages for a change of %d", stored, changed)
			}
			small := 0
			for _, layer := range stack[1:] {
				if layer.live < smallLayer {
					small++
				}
			}
			if small > 2*maxSmallLayers {
				t.Fatalf("%d small layers have piled up", small)
			}
		}
	})
}

func TestManySmallSavesCostLittleMoreThanTheirChanges(t *testing.T) {
	stack := []fileUse{{stored: 1536 * mib, live: 1536 * mib}}
	total := 0
	for range 1000 {
		stack[0].live -= mib
		var stored int
		stack, stored = applyPlan(stack, mib)
		total += stored
	}
	if total > 3000*mib || len(stack) > 100 {
		t.Errorf("1000 changes of 1 MiB stored %d MiB, and left %d files", total/mib, len(stack))
	}
}

func TestPlans(t *testing.T) {
	image := fileUse{stored: 1000 * mib, live: 900 * mib}
	for name, c := range map[string]struct {
		stack   []fileUse
		changed int
		want    plan
	}{
		"a first save":       {nil, 0, plan{newImage: true}},
		"most has changed":   {[]fileUse{{100 * mib, 80 * mib}}, 1500 * mib, plan{newImage: true}},
		"a layer in use":     {[]fileUse{image, {20 * mib, 11 * mib}}, mib, plan{}},
		"a dead layer":       {[]fileUse{image, {500 * mib, 0}}, mib, plan{dropped: []int{1}}},
		"a half dead layer":  {[]fileUse{image, {20 * mib, 10 * mib}}, mib, plan{dropped: []int{1}}},
		"too much to carry":  {[]fileUse{image, {500 * mib, 100 * mib}}, mib, plan{}},
		"as much as changed": {[]fileUse{image, {500 * mib, 100 * mib}}, 100 * mib, plan{dropped: []int{1}}},
	} {
		got := makePlan(c.stack, c.changed)
		if got.newImage != c.want.newImage || !slices.Equal(got.dropped, c.want.dropped) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
