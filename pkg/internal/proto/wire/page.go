package wire

import "slices"

// Page bounds a list by its length and by its size as text. The last item may
// overrun the size.
type Page struct{ Items, Bytes int }

// MaxCost bounds an item, and a path.
const MaxCost = 80 << 10

// Item is something on a page. Its Cost is about the length of its JSON.
type Item interface{ Cost() int }

// Cost implements Item.
func (f FileInfo) Cost() int { return 100 + len(f.Path) + len(f.Target) + f.Details.cost() }

// Cost implements Item.
func (m Match) Cost() int {
	cost := 50 + len(m.Path) + len(m.Text)
	for _, line := range slices.Concat(m.Before, m.After) {
		cost += 3 + len(line)
	}
	return cost
}

// Take subtracts item from what is left of the page. It returns false if the page is full.
func (p *Page) Take(item Item) bool {
	if p.Items <= 0 || p.Bytes <= 0 {
		return false
	}
	p.Items--
	p.Bytes -= item.Cost()
	return true
}

// Fits reports whether an honest agent can have answered page with items.
func Fits[T Item](page Page, items []T, more bool) bool {
	for _, item := range items {
		if item.Cost() > MaxCost || !page.Take(item) {
			return false
		}
	}
	return len(items) > 0 || !more
}
