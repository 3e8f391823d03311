// Package folderwatch reports the host's file events for the folders of one mount.
//
// It uses inotify and FSEvents directly. The usual library, fsnotify, cannot hand over the events
// so far at a moment of the caller's choice, and on macOS it spends a descriptor for each file.
//
// The caller must not run Add, Remove and Drain at the same time. Wait and Close may run beside them.
//
// Some changes raise no event in a folder: a write through a memory mapping, until the file is
// closed; a change through a hard link in another folder; and a mount on top of an entry.
package folderwatch

// ID is a folder's device and inode number.
type ID struct{ Device, Number uint64 }

// Event says that something happened to a name in a folder. Name is "" for the folder itself.
type Event struct {
	Folder ID
	Name   string
	Kind   Kind
}

// Kind is a set of the things that can happen to a name.
type Kind uint8

// The bits of a Kind.
const (
	Content    Kind = 1 << iota // written or truncated
	Attributes                  // mode, owner, times or extended attributes
	Appeared                    // created or moved in
	Vanished                    // deleted or moved out
	Closed                      // closed after writing
	Unwatched                   // the kernel dropped the folder's watch
	Moved                       // with Appeared or Vanished: by a rename
)

// maxEvents bounds the work and the memory of one Drain. It is the default length of inotify's queue.
const maxEvents = 16384

// flagKinds says what the flags of a system's events mean.
type flagKinds []struct {
	flags uint32
	kind  Kind
}

func (table flagKinds) of(flags uint32) Kind {
	var kind Kind
	for _, row := range table {
		if flags&row.flags != 0 {
			kind |= row.kind
		}
	}
	return kind
}
