package agent

import (
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// rawFile is a descriptor for the small files that every command or restore
// touches. An os.File makes three times the system calls, each of which an
// emulated guest feels.
type rawFile int

func openRaw(path string, flags int) (rawFile, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return rawFile(fd), nil
}

func (f rawFile) close() { _ = unix.Close(int(f)) }

// readAll takes a short read for the end, as it is in a regular file.
func (f rawFile) readAll() (string, error) {
	const limit = 64 << 20
	for data := make([]byte, 0, 2048); len(data) < limit; data = slices.Grow(data, len(data)) {
		n, err := unix.Read(int(f), data[len(data):cap(data)])
		if err != nil {
			return "", err
		}
		if data = data[:len(data)+n]; len(data) < cap(data) {
			return string(data), nil
		}
	}
	return "", errors.New("the file is too large")
}

// write fails unless all of text is written.
func (f rawFile) write(text string) error {
	n, err := unix.Pwrite(int(f), []byte(text), 0)
	if err == nil && n < len(text) {
		return unix.ENOSPC
	}
	return err
}

// readSmall returns a file's content, and nothing where it cannot be read.
func readSmall(path string) string {
	file, err := openRaw(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return ""
	}
	defer file.close()
	text, _ := file.readAll()
	return text
}
