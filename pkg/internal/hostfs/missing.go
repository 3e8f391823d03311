package hostfs

import (
	"errors"
	"io/fs"
	"syscall"
)

// IsMissing reports whether an error says that a path leads to nothing: its last name is
// absent, or a file or a loop of links stands where a folder should.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}
