package hostfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func reflink(in *os.File, dst string) error {
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.IoctlFileClone(int(out.Fd()), int(in.Fd())), out.Close()); err != nil {
		_ = os.Remove(dst)
		return err
	}
	return nil
}

// Exchange swaps two files or folders in one step.
func Exchange(a, b string) error {
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	return os.NewSyscallError("renameat2", err)
}
