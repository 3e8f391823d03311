package hostfs

import (
	"os"
	"path/filepath"
	"strings"
)

// hasAncestor compares files as well as names, which covers the other spellings
// of a folder that exists.
func hasAncestor(path, folder string) bool {
	target, err := os.Stat(folder)
	for ; path != folder && (err != nil || !isFile(path, target)); path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}

// withinOnMac also knows firmlinks, by which /Users has both / and the data
// volume as its parent, and names that are yet to be made, which it compares
// after fold.
func withinOnMac(path, folder, dataVolume string, fold func(string) string) bool {
	present, missing := splitMissing(path)
	twin := filepath.Join(dataVolume, present)
	if n := len(dataVolume); len(present) > n && strings.EqualFold(present[:n+1], dataVolume+"/") {
		twin = present[n:]
	}
	if hasAncestor(path, folder) || sameFile(twin, present) && hasAncestor(twin, folder) {
		return true
	}
	parent, unmade := splitMissing(folder)
	return sameFile(present, parent) && strings.HasPrefix(fold(missing+"/"), fold(unmade+"/"))
}

// splitMissing cuts path after the last part that exists.
func splitMissing(path string) (present, missing string) {
	for present = path; present != filepath.Dir(present); present = filepath.Dir(present) {
		if _, err := os.Stat(present); err == nil {
			break
		}
		missing = "/" + filepath.Base(present) + missing
	}
	return present, missing
}

func sameFile(a, b string) bool {
	target, err := os.Stat(b)
	return err == nil && isFile(a, target)
}

func isFile(path string, target os.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, target)
}
