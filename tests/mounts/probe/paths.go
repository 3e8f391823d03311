//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var (
	renameFlags = map[string]int{"noreplace": unix.RENAME_NOREPLACE, "exchange": unix.RENAME_EXCHANGE}
	accessFlags = map[string]int{"r": unix.R_OK, "w": unix.W_OK, "x": unix.X_OK}
	xattrFlags  = map[string]int{"create": unix.XATTR_CREATE, "replace": unix.XATTR_REPLACE}
)

// pathCalls take a path first. Most have the arguments of the system call of their name.
var pathCalls = map[string]call{
	"access":   action(func(w words) error { return unix.Access(w[0], uint32(w.flags(1, accessFlags))) }),
	"mkdir":    action(func(w words) error { return unix.Mkdir(w[0], 0o777) }),
	"mkfifo":   action(func(w words) error { return unix.Mkfifo(w[0], 0o666) }),
	"rmdir":    action(func(w words) error { return unix.Rmdir(w[0]) }),
	"unlink":   action(func(w words) error { return unix.Unlink(w[0]) }),
	"link":     action(func(w words) error { return unix.Link(w[0], w[1]) }),
	"symlink":  action(func(w words) error { return unix.Symlink(w[0], w[1]) }),
	"chmod":    action(func(w words) error { return unix.Chmod(w[0], w.mode(1)) }),
	"lchown":   action(func(w words) error { return unix.Lchown(w[0], int(w.number(1)), int(w.number(2))) }),
	"truncate": action(func(w words) error { return unix.Truncate(w[0], w.number(1)) }),
	"rename": action(func(w words) error {
		return unix.Renameat2(unix.AT_FDCWD, w[0], unix.AT_FDCWD, w[1], uint(w.flags(2, renameFlags)))
	}),
	"utime": action(func(w words) error {
		when := time.Unix(w.number(1), w.number(2))
		return os.Chtimes(w[0], when, when)
	}),
	"setxattr":    action(func(w words) error { return unix.Setxattr(w[0], w[1], w.data(2), w.flags(3, xattrFlags)) }),
	"removexattr": action(func(w words) error { return unix.Removexattr(w[0], w[1]) }),
	"put":         action(func(w words) error { return writeFile(w[0], os.O_TRUNC, w.data(1)) }),
	"append":      action(func(w words) error { return writeFile(w[0], os.O_APPEND, w.data(1)) }),
	"overwrite":   action(func(w words) error { return writeFile(w[0], 0, w.data(1)) }),
	"reread":      action(func(w words) error { return reread(w[0], int(w.number(1))) }),
}

func writeFile(path string, flags int, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// reread reads a file until it has changed so many times. Each version must be one
// byte repeated, a thousand times as often as the byte's value.
func reread(path string, changes int) error {
	var last byte
	lastChange := time.Now()
	for changes > 0 {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if len(content) == 0 || !bytes.Equal(content, bytes.Repeat(content[:1], 1000*int(content[0]))) {
			return fmt.Errorf("a mixture of %d bytes, which begins with %.1q", len(content), content)
		}
		if content[0] != last {
			last = content[0]
			lastChange = time.Now()
			changes--
		}
		if time.Since(lastChange) > waitLimit {
			return errors.New("the file does not change")
		}
	}
	return nil
}
