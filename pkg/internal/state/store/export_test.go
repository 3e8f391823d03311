package store

// Path lets the tests look at any part of the layout.
func (h Home) Path(elements ...string) string { return h.path(elements...) }
