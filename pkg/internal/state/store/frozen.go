package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Frozen is a bundle whose files never change, so that any number of VMs can share them: an
// image, a snapshot, a warm template or a kernel. It is also the content of its frozenFile.
type Frozen struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Origin says where it came from: an image's reference or file, or the id of
	// a template's source.
	Origin string `json:"origin,omitempty"`
	// Digest identifies an image's content at its origin.
	Digest string `json:"digest,omitempty"`
	// Owner stands for the agent that imported or committed an image. It is empty for a person.
	Owner string `json:"owner,omitempty"`
	// Checkpoint is set for a snapshot that Mirage took by itself, before a call.
	Checkpoint *CheckpointMark `json:"checkpoint,omitempty" since:"1"`
	// Build is set for an image that was built from a Dockerfile.
	Build *vm.Build `json:"build,omitempty" since:"1"`
	// Layering is set for a container image that was pulled or imported.
	Layering *vm.Layering `json:"layering,omitempty" since:"1"`
	// TagOf is set for a further name of an image. It is the id that the image had under its first.
	TagOf string `json:"tag_of,omitempty" since:"1"`
	vm.Bundle

	// Name is the name of its folder, Dir.
	Name string `json:"-"`
	Dir  string `json:"-"`
	// Err is set in a listing for an entry that cannot be read.
	Err error `json:"-"`
}

// pagesFormat is the format of a Frozen whose memory has Pages, which the first release would pass over.
const pagesFormat = 2

// readFrozen reports a failure in the result's Err.
func readFrozen(dir string) Frozen {
	frozen, err := hostfs.ReadJSON[Frozen](filepath.Join(dir, frozenFile), pagesFormat)
	frozen.Name = filepath.Base(dir)
	frozen.Dir = dir
	frozen.Err = err
	return frozen
}

// CheckUnchanged refuses a bundle that is no longer where it was read.
func (f Frozen) CheckUnchanged() error {
	if readFrozen(f.Dir).ID != f.ID {
		return ReplacedError(cmp.Or(f.Name, f.ID))
	}
	return nil
}

// ReplacedError is the error of a call whose snapshot or image has lost its name meanwhile.
func ReplacedError(name string) error {
	return errdefs.New(api.CodeWrongState, "%s was replaced, renamed or deleted after this call began", name).
		WithHint("Look at what has that name now, and repeat the call if you still mean it.")
}

// freeze makes a stage, which holds the files of frozen, a durable frozen bundle.
func (s *Stage) freeze(frozen Frozen) (Frozen, error) {
	frozen.Format = format
	if frozen.Memory != nil && frozen.Memory.Pages != nil {
		frozen.Format = pagesFormat
	}
	frozen.ID = cmp.Or(frozen.ID, vm.NewID())
	if frozen.TagOf == "" { // a tag is as old as its image
		frozen.Created = time.Now().UTC()
	}
	frozen.Files.Writable = false
	if err := s.sync(); err != nil {
		return Frozen{}, err
	}
	return frozen, hostfs.WriteJSON(s.Path(frozenFile), frozen)
}

// DigestName returns a short name that stands for a value of plain data, and can name a folder.
// Such names are stored, so the result for a value must never change.
func DigestName[T any](value T) string {
	data, _ := json.Marshal(value) // plain data always encodes
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}
