package ext4

import (
	"os"

	"golang.org/x/sys/unix"
)

func punchHole(file *os.File, offset, length int64) error {
	const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return unix.Fallocate(int(file.Fd()), mode, offset, length)
}
