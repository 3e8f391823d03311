package wire

import "io/fs"

const (
	// CallCheckFileOptions does nothing. An agent that answers it knows the User of the file
	// calls, and the metadata of WriteFile.
	CallCheckFileOptions Call[None, None] = "file.check-options"
	// CallMoveFile describes the file at its new path, with Details.
	CallMoveFile Call[MoveFile, FileInfo] = "file.move"
)

// MaxMetadata is how many bytes of a file's metadata are reported.
const MaxMetadata = 16 << 10

// FileDetails is what takes more than an lstat to know of a file.
type FileDetails struct {
	// User and Group are the names of its ids, if those have any.
	User, Group string
	// ResolvedPath and ResolvedMode are those of the file that a link leads to, if that exists.
	ResolvedPath string
	ResolvedMode fs.FileMode
	Metadata     []Metadatum
}

// Metadatum is the extended attribute user.e2b.KEY of a file, where programs for E2B expect it.
type Metadatum struct{ Key, Value string }

// Cost implements Item.
func (m Metadatum) Cost() int { return 6 + len(m.Key) + len(m.Value) }

func (d *FileDetails) cost() int {
	if d == nil {
		return 0
	}
	cost := 50 + len(d.User) + len(d.Group) + len(d.ResolvedPath)
	for _, datum := range d.Metadata {
		cost += datum.Cost()
	}
	return cost
}

// MoveFile gives a file, a link or a folder another path, and makes the parents of that.
type MoveFile struct{ From, To, User string }
