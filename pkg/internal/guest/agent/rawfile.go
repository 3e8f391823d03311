package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// rawFile is a descriptor for the small files that every command or restore
// touches. An os.File makes three times the system calls, each of which an
// emulated guest feels.
type rawFile int

const noFile rawFile = -1

func openRaw(path string, flags int) (rawFile, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return noFile, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return rawFile(fd), nil
}

func (f rawFile) close() { _ = unix.Close(int(f)) }

// polled returns a file that takes the descriptor over, and waits through Go's poller.
// It clears the descriptor's other status flags, and closes it if it fails.
func (f rawFile) polled(name string) (*os.File, error) {
	if _, err := unix.FcntlInt(uintptr(f), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		f.close()
		return nil, err
	}
	return os.NewFile(uintptr(f), name), nil
}

// readAll reads the rest of the file. It takes a short read for the end, which is true of a
// regular file and saves a system call.
func (f rawFile) readAll() (string, error) {
	const limit = 64 << 20
	data := make([]byte, 0, 2048)
	for len(data) < limit {
		n, err := unix.Read(int(f), data[len(data):cap(data)])
		if err != nil {
			return "", err
		}
		data = data[:len(data)+n]
		if len(data) < cap(data) {
			return string(data), nil
		}
		data = slices.Grow(data, len(data))
	}
	return "", errors.New("the file is too large")
}

// write writes text at the start of the file. It fails unless all of it is written.
func (f rawFile) write(text string) error {
	n, err := unix.Pwrite(int(f), []byte(text), 0)
	if err == nil && n < len(text) {
		return unix.ENOSPC
	}
	return err
}

// readFileOrEmpty returns a file's content, and nothing where it cannot be read.
func readFileOrEmpty(path string) string {
	file, err := openRaw(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return ""
	}
	defer file.close()
	text, _ := file.readAll()
	return text
}

func overwrite(path, content string) error {
	return editFile(path, func(string) string { return content })
}

// editFile changes a file in place, making it if need be. Writing over the old
// blocks spares a restored guest the journal and the allocator, and keeps the
// file's links and mode.
func editFile(path string, edit func(old string) string) error {
	file, err := openRaw(path, unix.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = createFile(path)
	}
	if err != nil {
		return err
	}
	defer file.close()
	old, err := file.readAll()
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	content := edit(old)
	if content == old {
		return nil
	}
	if err := file.write(content); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if len(content) < len(old) {
		if err := unix.Ftruncate(int(file), int64(len(content))); err != nil {
			return fmt.Errorf("writing %s: %w", path, err)
		}
	}
	return nil
}

// createFile makes a file and its folder, in place of any link that dangles.
func createFile(path string) (rawFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return noFile, err
	}
	_ = unix.Unlink(path) // If it is still there, the next call says so.
	return openRaw(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
}
