package vm

// Memory is a saved memory and device state. It is valid only with the disk of
// the same bundle.
type Memory struct {
	// State is the file that the hypervisor restores from.
	State string `json:"state"`
	// Pages is the guest's RAM, where the driver keeps that apart from State.
	Pages *Pages `json:"pages,omitempty" since:"1"`
	// RAM takes the place of Pages in a memory of the first release. It is a flat image with no checksums.
	RAM string `json:"ram,omitempty"`
	// StateSize and StateSum expose a damaged State before a hypervisor reads it.
	StateSize int64  `json:"state_size"`
	StateSum  string `json:"state_sum,omitempty"`
	// StateSample is the checksum of some parts of a State that is too large to read at each restore.
	StateSample string `json:"state_sample,omitempty" since:"1"`
	// StateSealed is the modification time that State had when it was summed, in Unix seconds.
	StateSealed int64 `json:"state_sealed,omitempty" since:"1"`
	// Reuse says how a VM has come by Pages that others may restore too.
	Reuse Reuse `json:"reuse,omitempty" since:"1"`
	// Fingerprint names the hypervisor that saved it. No other can restore it.
	Fingerprint string `json:"fingerprint"`
	// Hardware is what the machine had when it was saved.
	Hardware Hardware      `json:"hardware"`
	Network  NetworkMemory `json:"network,omitzero"`
	// Jobs are the background commands that run in it.
	Jobs []Job `json:"jobs,omitempty" since:"1"`
	// Services are the services in it. Unlike jobs, they carry on in a clone too.
	Services []SavedService `json:"services,omitempty" since:"1"`
}

// Reuse tells a supervisor whether it pays to prepare a memory for the restores that may follow.
type Reuse string

const (
	// NotReused is a memory that was saved for this one restore.
	NotReused Reuse = ""
	// ReusedByRevert is a snapshot's memory in the VM of that snapshot.
	ReusedByRevert Reuse = "revert"
	// ReusedByForks is a memory from which many VMs may run at once.
	ReusedByForks Reuse = "forks"
)

// Pages is a guest's RAM, as an image and the changes since. Memories that were saved one after
// another share most of these files. Package ram has their format.
type Pages struct {
	// Image is as large as the RAM, and has each page in its place. Forks map it.
	Image PageFile `json:"image"`
	// Layers have pages that differ from the image, oldest first.
	Layers []PageFile `json:"layers,omitempty"`
}

// PageFile is a file of pages, with the index that lists them.
type PageFile struct {
	Data  string `json:"data"`
	Index string `json:"index"`
	// Size is the length of Data.
	Size int64 `json:"size"`
	// Sealed is the modification time that Data had when it was finished, in Unix seconds.
	Sealed int64 `json:"sealed"`
	// Count is the number of entries in Index, and IndexSum its checksum.
	Count    int    `json:"count"`
	IndexSum string `json:"index_sum"`
}

// Stack returns the image and then the layers. A nil Pages has none.
func (p *Pages) Stack() []PageFile {
	if p == nil {
		return nil
	}
	return append([]PageFile{p.Image}, p.Layers...)
}

// Files returns the names of the files of the stack.
func (p *Pages) Files() (names []string) {
	for _, file := range p.Stack() {
		names = append(names, file.Data, file.Index)
	}
	return names
}

// Files returns the names of all the files of a memory. A nil Memory has none.
func (m *Memory) Files() []string {
	if m == nil {
		return nil
	}
	names := []string{m.State}
	if m.RAM != "" {
		names = append(names, m.RAM)
	}
	return append(names, m.Pages.Files()...)
}

// RAMSize returns the size of the guest's RAM in bytes.
func (m *Memory) RAMSize() int64 { return int64(m.Hardware.MemoryMB) << 20 }

// WithReuse returns the memory with another Reuse, and leaves m as it is.
func (m *Memory) WithReuse(reuse Reuse) *Memory {
	if m == nil || m.Pages == nil {
		return m
	}
	reused := *m
	reused.Reuse = reuse
	return &reused
}
