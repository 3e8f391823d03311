package hostfs

import (
	"os"
	"path/filepath"
)

// Within reports whether path is folder or lies under it. It compares files as
// well as names, because a Mac's disk ignores case and gives some folders two
// paths.
func Within(path, folder string) bool {
	target, err := os.Stat(folder)
	for ; path != folder; path = filepath.Dir(path) {
		if info, statErr := os.Stat(path); err == nil && statErr == nil && os.SameFile(info, target) {
			break
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}
