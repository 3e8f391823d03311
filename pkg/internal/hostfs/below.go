package hostfs

import (
	"path/filepath"
	"slices"
)

// NamesBelow returns the names that lead from a folder down to a path. It compares as the
// host's file system does, which on a Mac ignores case.
func NamesBelow(folder, path string) (names []string, inside bool) {
	if !Within(path, folder) {
		return nil, false
	}
	for !Within(folder, path) && path != filepath.Dir(path) {
		names = slices.Insert(names, 0, filepath.Base(path))
		path = filepath.Dir(path)
	}
	return names, true
}
