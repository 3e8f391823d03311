package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Symbolic links stand in for a Mac's firmlinks, and for its other spellings of
// a name that exists.
func TestWithin(t *testing.T) {
	root := t.TempDir()
	data := root + "/System/Volumes/Data"
	err := errors.Join(
		os.MkdirAll(root+"/Users/me/state", 0o700),
		os.MkdirAll(root+"/usr/local", 0o700),
		os.MkdirAll(data+root+"/usr", 0o700),
		os.Symlink(root+"/Users", data+root+"/Users"),
		os.Symlink(root+"/usr/local", data+root+"/usr/local"),
		os.Symlink("me", root+"/Users/alias"),
	)
	if err != nil {
		t.Fatal(err)
	}
	onData := "/System/Volumes/Data" + root
	for _, c := range []struct {
		path, folder   string
		onLinux, onMac bool
	}{
		{"/Users/me/state/new/file", "/Users/me", true, true},
		{"/Users/me/new", "/Users/me/new", true, true},
		{"/Users/alias/state", "/Users/me", true, true},
		{onData + "/Users/me/state", "/Users/me", true, true},
		{"/Users/me", "/Users/me/state", false, false},
		{"/Users/me", "/Users/me/new", false, false},
		{"/Users/me/statement", "/Users/me/state", false, false},
		{"/Users/me/newer", "/Users/me/new", false, false},
		{"/usr/new", "/Users/new", false, false},
		{"/usr", "/System/Volumes/Data", false, false},

		{"/Users/me/state", "/System/Volumes/Data", false, true},
		{"/Users/me/new", "/System", false, true},
		{onData + "/usr/local/new", "/usr", false, true},
		{onData + "/Users/me/new/file", "/Users/me/new", false, true},
		{"/Users/me/CACHE/file", "/Users/me/cache", false, true},
	} {
		path, folder := filepath.Join(root, c.path), filepath.Join(root, c.folder)
		if got := withinOnMac(path, folder, data, strings.ToLower); got != c.onMac {
			t.Errorf("on a Mac, %s within %s: %t", c.path, c.folder, got)
		}
		if got := hasAncestor(path, folder); got != c.onLinux {
			t.Errorf("on Linux, %s within %s: %t", c.path, c.folder, got)
		}
	}
}
