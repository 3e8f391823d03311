package api

// Warmth says how the VM of a run came to be ready.
type Warmth string

// From fastest to slowest.
const (
	FromSpare Warmth = "spare"
	Warm      Warmth = "warm"
	Cold      Warmth = "cold"
)
