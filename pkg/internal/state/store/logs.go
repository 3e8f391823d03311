package store

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// runLogName matches the log folder of a scratch VM, and captures the VM's name and id.
var runLogName = regexp.MustCompile(`^(run-[0-9a-f]{8})\.([0-9a-f]{16})$`)

func (h Home) defaultLogDir(record Record) string {
	return filepath.Join(h.LogDir, record.Name+"."+record.ID)
}

// LogDir returns the folder of the VM's logs.
func (v *VM) LogDir() string {
	switch {
	case v.Logs == "":
		return v.home.defaultLogDir(v.Record)
	case !filepath.IsAbs(v.Logs):
		return v.home.path(v.Logs)
	}
	// In a copy of a home, the record names the log folder of the original VM.
	if original, found := v.home.otherHomeOf(v.Logs); found && original.hasVMOrTrashed(v.ID) {
		return v.home.path(logsDir, filepath.Base(v.Logs))
	}
	return v.Logs
}

// markLogs notes which home a log folder outside the home belongs to. Logs are not worth an error.
func (v *VM) markLogs() {
	if !filepath.IsAbs(v.Logs) || v.LogDir() != v.Logs {
		return
	}
	if err := os.MkdirAll(v.Logs, 0o700); err != nil {
		return
	}
	_ = os.WriteFile(filepath.Join(v.Logs, logHomeFile), []byte(v.home.Absolute().Dir), 0o600)
}

// otherHomeOf returns the home that has marked a log folder, if that is still there and is not h.
func (h Home) otherHomeOf(logDir string) (other Home, found bool) {
	path, err := os.ReadFile(filepath.Join(logDir, logHomeFile))
	if err != nil || sameFile(string(path), h.Dir) {
		return Home{}, false
	}
	other = Home{Dir: string(path)}
	return other, pathExists(other.path(homeFile))
}

func (h Home) hasVMOrTrashed(id string) bool {
	return pathExists(h.path(trashDir, id)) || h.hasVM(id)
}

// noteLogOwner notes whose the logs of a run are, for when its record is gone.
func (v *VM) noteLogOwner() {
	if v.Owner != "" {
		_ = os.WriteFile(filepath.Join(v.LogDir(), logOwnerFile), []byte(v.Owner), 0o600)
	}
}

// runLog is the log folder of a scratch VM, which may be gone.
type runLog struct {
	dir    string
	vmName string
	vmID   string
}

// owner is empty for a person's run.
func (l runLog) owner() string {
	owner, _ := os.ReadFile(filepath.Join(l.dir, logOwnerFile))
	return string(owner)
}

// runLogs lists the log folders of this home's runs. Homes can share their LogDir.
func (h Home) runLogs() (logs []runLog) {
	for _, folder := range entries(h.LogDir) {
		match := runLogName.FindStringSubmatch(folder)
		if match == nil {
			continue
		}
		dir := filepath.Join(h.LogDir, folder)
		if _, isOthers := h.otherHomeOf(dir); !isOthers {
			logs = append(logs, runLog{dir: dir, vmName: match[1], vmID: match[2]})
		}
	}
	return logs
}

// RunLogs finds the logs that the run called name has left.
func (h Home) RunLogs(name string) (dir, owner string, ok bool) {
	for _, log := range h.runLogs() {
		if log.vmName == strings.ToLower(name) {
			return log.dir, log.owner(), true
		}
	}
	return "", "", false
}

// EndedRun is a run, or a helper that did not start, of which only the logs are left.
type EndedRun struct {
	Name   string
	Owner  string
	LogDir string
	// Began is about when it first wrote to them.
	Began time.Time
}

// EndedRuns lists them, the latest first.
func (h Home) EndedRuns() (runs []EndedRun) {
	for _, log := range h.runLogs() {
		info, err := os.Stat(log.dir)
		if err != nil || h.hasVM(log.vmID) {
			continue
		}
		runs = append(runs, EndedRun{Name: log.vmName, Owner: log.owner(), LogDir: log.dir, Began: info.ModTime()})
	}
	slices.SortFunc(runs, func(a, b EndedRun) int { return b.Began.Compare(a.Began) })
	return runs
}
