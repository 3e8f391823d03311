package store

import (
	"os"
	"path/filepath"
	"slices"
	"time"
)

// EndedRun is a run, or a helper that did not start, of which only the logs are left.
type EndedRun struct {
	Name, Owner, LogDir string
	// Began is about when it first wrote to them.
	Began time.Time
}

// EndedRuns lists them, the latest first.
func (h Home) EndedRuns() (runs []EndedRun) {
	for _, dir := range h.runLogs() {
		folder := filepath.Base(dir)
		id := runLogFolder.FindStringSubmatch(folder)[1]
		info, err := os.Stat(dir)
		if err != nil || h.exists(id) {
			continue
		}
		owner, _ := os.ReadFile(filepath.Join(dir, ownerFile)) // A person's run has none.
		name := folder[:len(folder)-len("."+id)]
		runs = append(runs, EndedRun{Name: name, Owner: string(owner), LogDir: dir, Began: info.ModTime()})
	}
	slices.SortFunc(runs, func(a, b EndedRun) int { return b.Began.Compare(a.Began) })
	return runs
}
