package hostfs

import (
	"fmt"
	"os"
	"strings"
)

// PathOf returns the path that an open file has now, which a move of it or of a folder
// above it has changed. It falls back on the path that the file was opened by.
func PathOf(file *os.File) string {
	path, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err != nil || strings.HasSuffix(path, " (deleted)") {
		return file.Name()
	}
	return path
}
