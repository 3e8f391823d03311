package hostfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func reflink(src, dst string) error {
	return unix.Clonefile(src, dst, 0)
}

// Exchange swaps two files or folders in one step.
func Exchange(a, b string) error {
	return os.NewSyscallError("renamex_np", unix.RenamexNp(a, b, unix.RENAME_SWAP))
}
