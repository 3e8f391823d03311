package store

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// runLogFolder matches the log folder of a scratch VM, and captures the VM's id.
var runLogFolder = regexp.MustCompile(`^run-[0-9a-f]{8}\.([0-9a-f]{16})$`)

const ownerFile = "owner"

// keepLogs notes whose the logs of a run are, for when its record is gone.
func (v *VM) keepLogs() {
	if v.Owner != "" {
		_ = os.WriteFile(filepath.Join(v.LogDir(), ownerFile), []byte(v.Owner), 0o600)
	}
}

// RunLogs finds the logs that the run called name has left.
func (h Home) RunLogs(name string) (dir, owner string, ok bool) {
	for _, folder := range entries(h.LogDir) {
		if strings.HasPrefix(folder, strings.ToLower(name)+".") && runLogFolder.MatchString(folder) {
			dir = filepath.Join(h.LogDir, folder)
			text, _ := os.ReadFile(filepath.Join(dir, ownerFile))
			return dir, string(text), true
		}
	}
	return "", "", false
}
