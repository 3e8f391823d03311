package store

import (
	"encoding/json"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Maker says who made a VM, for people to read. No decision depends on it. It is kept beside
// the record, since an older Mirage would refuse a record with a field that it lacks.
type Maker struct {
	Format int    `json:"format"`
	Caller string `json:"caller"`
	// Profile is empty for a person.
	Profile string `json:"profile,omitempty"`
	Program string `json:"program,omitempty"`
	Folder  string `json:"folder,omitempty"`
}

// WithMaker returns a home that notes maker in each VM that it creates.
func (h Home) WithMaker(maker Maker) Home {
	maker.Format = format
	h.maker = maker
	return h
}

// NoteMaker writes the home's maker, if it has one, into the folder of a VM or its stage.
func (h Home) NoteMaker(dir string) error {
	if h.maker == (Maker{}) {
		return nil
	}
	encoded, err := json.Marshal(h.maker)
	if err != nil {
		return err
	}
	return hostfs.ReplaceWithoutSync(filepath.Join(dir, makerFile), encoded)
}

// Maker returns who made the VM. It reports false for one from an earlier release.
func (v *VM) Maker() (Maker, bool) {
	maker, err := hostfs.ReadJSON[Maker](v.Path(makerFile), format)
	return maker, err == nil
}
