package vm

import "slices"

// Mount shows a host folder, or one host file, in the guest.
type Mount struct {
	Host     string `json:"host"`
	Guest    string `json:"guest"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// IsFile says that Host is a single file.
	IsFile bool `json:"is_file,omitempty" since:"1"`
	// Hide has globs of the paths that the guest cannot see.
	Hide []string `json:"hide,omitempty"`
	// AgentHide has the globs of Hide that only an agent asked for.
	AgentHide []string `json:"agent_hide,omitempty" since:"1"`
	// Writable has globs of the protected paths that the guest may change all the same.
	Writable []string `json:"writable,omitempty" since:"1"`
	// Credentials has globs of the credential files that the guest cannot see. It is
	// empty in a mount that a person made.
	Credentials []string `json:"credentials,omitempty" since:"1"`
	// ShownCredentials are the host paths of those that a person has let it see.
	ShownCredentials []string `json:"shown_credentials,omitempty" since:"1"`
}

// PersonsHide returns the globs of Hide that a person gave this mount.
func (m Mount) PersonsHide() []string {
	isAgents := func(glob string) bool { return slices.Contains(m.AgentHide, glob) }
	return slices.DeleteFunc(slices.Clone(m.Hide), isAgents)
}

// Equal reports whether two mounts show the same thing in the same place.
func (m Mount) Equal(other Mount) bool {
	return m.Host == other.Host && m.Guest == other.Guest && m.ReadOnly == other.ReadOnly &&
		m.IsFile == other.IsFile &&
		slices.Equal(m.Hide, other.Hide) &&
		slices.Equal(m.Writable, other.Writable) &&
		slices.Equal(m.Credentials, other.Credentials) &&
		slices.Equal(m.ShownCredentials, other.ShownCredentials)
}
