package ext4

import (
	"os"

	"golang.org/x/sys/unix"
)

func punchHole(file *os.File, offset, length int64) error {
	// x/sys has no fpunchhole_t. It is flags, padding, offset and length, and so
	// has the layout of the start of an fstore_t.
	return unix.FcntlFstore(file.Fd(), unix.F_PUNCHHOLE, &unix.Fstore_t{Offset: offset, Length: length})
}
