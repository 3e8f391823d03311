package wire

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
)

// The calls behind a Dockerfile's COPY, ADD and WORKDIR. Each names a root: a folder of the guest
// that holds a stage's files. All other paths, and all links, are resolved as if that were "/".
const (
	// CallStageUpload reads entries that WriteEntry has written, each followed by its content.
	CallStageUpload Call[StageTarget, None]         = "stage.upload"
	CallStageCopy   Call[StageCopy, None]           = "stage.copy"
	CallStageDigest Call[StageSources, StageDigest] = "stage.digest"
	CallStageMkdir  Call[StageMkdir, None]          = "stage.mkdir"
)

// StageTarget says where and how a copy lands.
type StageTarget struct {
	Root string
	// Dest is absolute. It ends in a slash if it must be a folder.
	Dest string
	// Chown and Chmod are as in a Dockerfile, or empty.
	Chown, Chmod string
}

// StageSources are files of a stage.
type StageSources struct {
	Root      string
	Selection copysource.Selection
}

// StageCopy copies files from one stage to another.
type StageCopy struct {
	From StageSources
	To   StageTarget
}

// StageDigest is a SHA-256 of all that a copy keeps of its sources, except for times.
type StageDigest struct{ Sum []byte }

// StageMkdir makes a folder and those above it. User owns the ones that were missing.
type StageMkdir struct{ Root, Path, User string }

// WriteEntry writes an entry's length, and then the entry.
func WriteEntry(w io.Writer, entry copysource.Entry) error {
	_, err := w.Write(appendSized(nil, Marshal(&entry)))
	return err
}

// ReadEntry reads what WriteEntry wrote. It returns io.EOF at the end of the stream.
func ReadEntry(r *bufio.Reader) (copysource.Entry, error) {
	var entry copysource.Entry
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return entry, err
	}
	if size > MaxFrame {
		return entry, tooLarge(size)
	}
	encoded := make([]byte, size)
	if _, err := io.ReadFull(r, encoded); err != nil {
		return entry, broken(err)
	}
	err = Unmarshal(encoded, &entry)
	return entry, err
}
