package vm

// Mount shows a host folder in the guest.
type Mount struct {
	Host     string   `json:"host" desc:"Folder on the host."`
	Guest    string   `json:"guest" desc:"Where it appears in the guest."`
	ReadOnly bool     `json:"read_only,omitempty" desc:"Whether the host refuses writes."`
	Hide     []string `json:"hide,omitempty" desc:"Globs of the paths that the guest cannot see."`
}
