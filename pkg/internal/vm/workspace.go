package vm

// Workspace is a host folder of which the guest has a copy on its disk.
type Workspace struct {
	Host  string `json:"host"`
	Guest string `json:"guest"`
	// Exclude has globs of what goes neither way. Hidden has more, which a person hid from
	// the agent that made the workspace.
	Exclude []string `json:"exclude,omitempty"`
	Hidden  []string `json:"hidden,omitempty"`
	// Base names the file that lists the merge base: what each path had when the two sides
	// last agreed on it. Packs name the files with that content. All of them are frozen.
	Base  string   `json:"base"`
	Packs []string `json:"packs,omitempty"`
}

// Files returns the names of the workspace's files in its bundle. The workspace may be nil.
func (w *Workspace) Files() []string {
	if w == nil {
		return nil
	}
	return append([]string{w.Base}, w.Packs...)
}
