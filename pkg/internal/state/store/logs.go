package store

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// runLogFolder matches the log folder of a scratch VM, and captures the VM's id.
var runLogFolder = regexp.MustCompile(`^run-[0-9a-f]{8}\.([0-9a-f]{16})$`)

const (
	ownerFile = "owner"
	// homeFile, in a log folder that is outside its home, has the path of that home.
	homeFile = "home"
)

// LogDir returns the folder of the VM's logs.
func (v *VM) LogDir() string {
	switch {
	case v.Logs == "":
		return filepath.Join(v.home.LogDir, v.Name+"."+v.ID)
	case !filepath.IsAbs(v.Logs):
		return v.home.path(v.Logs)
	}
	// A VM and its twin in a copy of the home have the same record.
	if other, found := v.home.otherHomeOf(v.Logs); found && other.has(v.ID) {
		return v.home.path("logs", filepath.Base(v.Logs))
	}
	return v.Logs
}

// markLogs says whose a log folder outside the home is. Logs are not worth an error.
func (v *VM) markLogs() {
	if filepath.IsAbs(v.Logs) && v.LogDir() == v.Logs && os.MkdirAll(v.Logs, 0o700) == nil {
		_ = os.WriteFile(filepath.Join(v.Logs, homeFile), []byte(v.home.Absolute().Dir), 0o600)
	}
}

// otherHomeOf returns the home that has marked a log folder, if that is still there and is not h.
func (h Home) otherHomeOf(logDir string) (other Home, found bool) {
	path, err := os.ReadFile(filepath.Join(logDir, homeFile))
	if err != nil || sameFile(string(path), h.Dir) {
		return Home{}, false
	}
	other = Home{Dir: string(path)}
	_, err = os.Stat(other.path("home.json"))
	return other, err == nil
}

// has reports whether the home holds a VM, if only in its trash.
func (h Home) has(id string) bool {
	_, err := os.Stat(h.path("trash", id))
	return err == nil || h.exists(id)
}

// keepLogs notes whose the logs of a run are, for when its record is gone.
func (v *VM) keepLogs() {
	if v.Owner != "" {
		_ = os.WriteFile(filepath.Join(v.LogDir(), ownerFile), []byte(v.Owner), 0o600)
	}
}

// runLogs lists the log folders of this home's runs. Homes can share their LogDir.
func (h Home) runLogs() (dirs []string) {
	for _, folder := range entries(h.LogDir) {
		if !runLogFolder.MatchString(folder) {
			continue
		}
		dir := filepath.Join(h.LogDir, folder)
		if _, isOthers := h.otherHomeOf(dir); !isOthers {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// RunLogs finds the logs that the run called name has left.
func (h Home) RunLogs(name string) (dir, owner string, ok bool) {
	for _, dir := range h.runLogs() {
		if strings.HasPrefix(filepath.Base(dir), strings.ToLower(name)+".") {
			text, _ := os.ReadFile(filepath.Join(dir, ownerFile))
			return dir, string(text), true
		}
	}
	return "", "", false
}
