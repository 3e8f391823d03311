// Package job lets a call outlive its caller. Every call runs as a Job, which
// stays in memory unless it goes on in the background or its output is too long
// for its result. Then it gets a folder, through which any front can follow,
// feed and cancel it:
//
//	job.json   the Record
//	output.N   its output from offset N on
//	stdin      a FIFO to its input
//	control    a FIFO of one-byte orders
//
// The process that runs a job holds a lock on its folder.
package job

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	format     = 1
	recordFile = "job.json"

	// Finished jobs are kept for retention, and no more than maxFinished of them.
	retention   = 24 * time.Hour
	maxFinished = 200
)

// State is how far a job is.
type State string

// The states. A command that exits with a failure status has Finished too.
const (
	Running   State = "running"
	Finished  State = "finished"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Record is the content of job.json.
type Record struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Op      string `json:"op"`
	Owner   string `json:"owner,omitempty"`
	VM      string `json:"vm,omitempty"`
	Command string `json:"command,omitempty"`
	// TakesInput says that the command's stdin is, or was, the FIFO.
	TakesInput bool `json:"takes_input,omitempty"`

	State    State           `json:"state"`
	Started  time.Time       `json:"started"`
	Ended    time.Time       `json:"ended,omitzero"`
	Progress *progress.Event `json:"progress,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    *errdefs.Error  `json:"error,omitempty"`
}

// Folder is where jobs are kept.
type Folder string

func (f Folder) dir(id string) string { return filepath.Join(string(f), id) }

// Get reads a job. One whose process has died reads as failed.
func (f Folder) Get(id string) (Record, error) {
	if vm.CheckName(id) != nil {
		return Record{}, NotFound(id)
	}
	// Asked first, since a job writes its last record before it lets go.
	held := hostfs.Held(f.dir(id))
	record, err := hostfs.ReadJSON[Record](filepath.Join(f.dir(id), recordFile), format)
	if errors.Is(err, fs.ErrNotExist) {
		return Record{}, NotFound(id)
	}
	if err == nil && record.State == Running && !held {
		record.State, record.Ended = Failed, record.Started
		record.Error = errdefs.From(errdefs.New(errdefs.Cancelled, "the process that ran this job was killed, or the host restarted").
			WithHint("Nothing runs it again by itself. Check what it had done, then repeat the call."))
	}
	return record, err
}

// NotFound is the error for an unknown job.
func NotFound(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no job %.80q", id).
		WithHint("See them with `mirage job ls` (job_list). A finished job is kept for a day.")
}

// List returns the jobs that can be read, newest first.
func (f Folder) List() []Record {
	entries, _ := os.ReadDir(string(f))
	var records []Record
	for _, entry := range entries {
		if record, err := f.Get(entry.Name()); err == nil {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return b.Started.Compare(a.Started) })
	return records
}

// Expired returns the folders of the jobs that are past their retention.
func (f Folder) Expired() []string {
	type finished struct {
		dir     string
		changed time.Time
	}
	var jobs []finished
	entries, _ := os.ReadDir(string(f))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !hostfs.Held(f.dir(entry.Name())) {
			jobs = append(jobs, finished{f.dir(entry.Name()), info.ModTime()})
		}
	}
	slices.SortFunc(jobs, func(a, b finished) int { return b.changed.Compare(a.changed) })
	var dirs []string
	for i, job := range jobs {
		if i >= maxFinished || time.Since(job.changed) > retention {
			dirs = append(dirs, job.dir)
		}
	}
	return dirs
}

// Await reads a job again and again, until it has ended, enough says so, or the
// wait is over.
func (f Folder) Await(ctx context.Context, id string, wait time.Duration, enough func() bool) (Record, error) {
	deadline := time.Now().Add(wait)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		record, err := f.Get(id)
		if err != nil || record.State != Running || time.Now().After(deadline) || enough != nil && enough() {
			return record, err
		}
		if record.Progress != nil {
			progress.Report(ctx, *record.Progress)
		}
		select {
		case <-ctx.Done():
			return record, ctx.Err()
		case <-time.After(pause):
		}
	}
}
