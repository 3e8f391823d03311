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
	exists := err == nil
	for {
		if path == folder || (exists && isFile(path, target)) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
		path = filepath.Dir(path)
	}
}

// withinOnMac is Within with the two further spellings that a Mac has.
func withinOnMac(path, folder, dataVolume string, fold func(string) string) bool {
	if hasAncestor(path, folder) {
		return true
	}
	// Through a firmlink, a folder such as /Users is both in / and in the data volume.
	present, missing := splitMissing(path)
	twin := firmlinkTwin(present, dataVolume)
	if sameFile(twin, present) && hasAncestor(twin, folder) {
		return true
	}
	// Names that do not exist yet cannot be compared as files, so they are compared after fold.
	folderPresent, folderMissing := splitMissing(folder)
	return sameFile(present, folderPresent) &&
		strings.HasPrefix(fold(missing+"/"), fold(folderMissing+"/"))
}

// firmlinkTwin puts the data volume before a path, or takes it off if it is there.
func firmlinkTwin(path, dataVolume string) string {
	prefix := dataVolume + "/"
	if len(path) >= len(prefix) && strings.EqualFold(path[:len(prefix)], prefix) {
		return path[len(dataVolume):]
	}
	return filepath.Join(dataVolume, path)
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
