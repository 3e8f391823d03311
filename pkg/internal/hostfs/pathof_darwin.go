package hostfs

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PathOf returns the path that an open file has now, which a move of it or of a folder
// above it has changed. It falls back on the path that the file was opened by.
func PathOf(file *os.File) string {
	var path [unix.PathMax]byte
	_, _, errno := syscall.Syscall(syscall.SYS_FCNTL,
		file.Fd(), syscall.F_GETPATH, uintptr(unsafe.Pointer(&path[0])))
	if errno != 0 {
		return file.Name()
	}
	return unix.ByteSliceToString(path[:])
}
