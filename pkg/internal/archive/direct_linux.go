package archive

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// uncached returns a reader of file that goes round the page cache where it can.
func uncached(file *os.File) io.Reader {
	setDirect(file, unix.O_DIRECT)
	return directFile{file}
}

type directFile struct{ file *os.File }

// Read falls back to the cache for what is not aligned, as the end of a file is.
func (d directFile) Read(p []byte) (int, error) {
	n, err := d.file.Read(p)
	if errors.Is(err, unix.EINVAL) {
		setDirect(d.file, 0)
		return d.file.Read(p)
	}
	return n, err
}

// setDirect changes nothing on a file system that has no direct reads.
func setDirect(file *os.File, flag int) { _, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, flag) }
