package vm

import "slices"

// Mount shows a host folder in the guest.
type Mount struct {
	Host     string   `json:"host" desc:"Folder on the host."`
	Guest    string   `json:"guest" desc:"Where it appears in the guest."`
	ReadOnly bool     `json:"read_only,omitempty" desc:"Whether the host refuses writes."`
	Hide     []string `json:"hide,omitempty" desc:"Globs of the paths that the guest cannot see."`
}

// Equal reports whether two mounts show the same thing in the same place.
func (m Mount) Equal(other Mount) bool {
	return m.Host == other.Host && m.Guest == other.Guest && m.ReadOnly == other.ReadOnly && slices.Equal(m.Hide, other.Hide)
}
