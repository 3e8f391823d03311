package vm

// Volume shows a named volume in the guest.
type Volume struct {
	Name     string `json:"name"`
	Guest    string `json:"guest"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
