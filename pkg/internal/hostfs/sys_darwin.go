package hostfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func reflink(in *os.File, dst string) error {
	return unix.Fclonefileat(int(in.Fd()), unix.AT_FDCWD, dst, 0)
}

// Exchange swaps two files or folders in one step.
func Exchange(a, b string) error {
	return os.NewSyscallError("renamex_np", unix.RenamexNp(a, b, unix.RENAME_SWAP))
}
