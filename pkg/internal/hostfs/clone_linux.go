package hostfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func reflink(src, dst string) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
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
