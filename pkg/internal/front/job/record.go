// Package job lets a call outlive its caller. Every call runs as a Job, which
// stays in memory unless it goes on in the background or its output is too long
// for its result. Then it gets a folder, through which any front can follow,
// feed and cancel it:
//
//	job.json      the Record
//	stdin         a FIFO to its input
//	control       a FIFO of one-byte orders
//	events        a FIFO of signals and terminal sizes, each a line of JSON
//	worker.lock   a lock whose holder the kernel can name
//	cancelling    the worker's sign that it has read the order to cancel
//
// and the files of package jobdir. The process that runs a job holds a lock on its
// folder, until the job ends or it hands the job over to the supervisor of a VM.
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

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	format     = 1
	recordFile = "job.json"

	// Finished jobs are kept for retention, and no more than maxFinished of them.
	retention   = 24 * time.Hour
	maxFinished = 200
)

// Record is the content of job.json.
type Record struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Op      string `json:"op"`
	Owner   string `json:"owner,omitempty"`
	VM      string `json:"vm,omitempty"`
	Command string `json:"command,omitempty"`
	// VMID is set for a command that was handed over to that VM's supervisor. State
	// then stays Running here, and package vmjobs works out the real one.
	VMID string `json:"vm_id,omitempty"`
	// TakesInput says that the command was started with its stdin left open.
	TakesInput bool `json:"takes_input,omitempty"`
	// Terminal says that the command has one.
	Terminal bool `json:"terminal,omitempty" since:"1"`
	// PID is the id of the command's process in its guest. A supervisor notes it in the
	// jobdir.Status instead.
	PID int `json:"pid,omitempty" since:"1"`
	// Checkpoint is the snapshot that its VM took before the call.
	Checkpoint string `json:"checkpoint,omitempty" since:"1"`

	State    api.JobState    `json:"state"`
	Started  time.Time       `json:"started"`
	Ended    time.Time       `json:"ended,omitzero"`
	Progress *progress.Event `json:"progress,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    *api.Error      `json:"error,omitempty"`
}

// runsInWorker reports whether the job has neither ended nor been handed over to a supervisor.
func (r Record) runsInWorker() bool { return r.State == api.JobRunning && r.VMID == "" }

// Folder is where jobs are kept.
type Folder string

func (f Folder) dir(id string) string { return filepath.Join(string(f), id) }

// Dir returns the folder of one job.
func (f Folder) Dir(id string) jobdir.Dir { return jobdir.Dir(f.dir(id)) }

// Get reads a job. One whose process has died reads as failed.
func (f Folder) Get(id string) (Record, error) {
	if vm.CheckName(id) != nil {
		return Record{}, NotFound(id)
	}
	// The lock is tested first, since a job writes its last record before it unlocks. In the
	// other order, a job that ends between the two steps would read as killed.
	held := hostfs.Held(f.dir(id))
	path := filepath.Join(f.dir(id), recordFile)
	record, err := hostfs.ReadJSON[Record](path, format)
	if errors.Is(err, fs.ErrNotExist) || err != nil && hostfs.IsEmpty(path) {
		return Record{}, NotFound(id)
	}
	if err != nil {
		return record, err
	}
	if record.runsInWorker() && !held {
		const message = "the process that ran this job was killed, or the host restarted"
		killed := errdefs.New(api.CodeCancelled, message).
			WithHint("Nothing runs it again by itself. Check what it had done, then repeat the call.")
		record.State = api.JobFailed
		record.Ended = record.Started
		record.Error = errdefs.From(killed)
	}
	return record, nil
}

// NotFound is the error for an unknown job.
func NotFound(id string) error {
	return errdefs.New(api.CodeNotFound, "there is no job %.80q", id).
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

// Expired returns the folders of the jobs that are past their retention. It leaves out
// those whose ids are in needed, and those that somebody follows.
func (f Folder) Expired(needed map[string]bool) []string {
	type finished struct {
		dir     string
		changed time.Time
	}
	var jobs []finished
	entries, _ := os.ReadDir(string(f))
	for _, entry := range entries {
		dir := f.dir(entry.Name())
		info, err := entry.Info()
		if err != nil || needed[entry.Name()] || hostfs.Held(dir) {
			continue
		}
		jobs = append(jobs, finished{dir: dir, changed: info.ModTime()})
	}
	slices.SortFunc(jobs, func(a, b finished) int { return b.changed.Compare(a.changed) })
	var dirs []string
	for i, job := range jobs {
		isOld := i >= maxFinished || time.Since(job.changed) > retention
		if isOld && !jobdir.Dir(job.dir).IsWatched() {
			dirs = append(dirs, job.dir)
		}
	}
	return dirs
}

// Await reads a job that a worker runs again and again, until it has ended or been handed
// over, or the wait is over.
func (f Folder) Await(ctx context.Context, id string, wait time.Duration) (record Record, err error) {
	err = Poll(ctx, wait, func() (bool, error) {
		record, err = f.Get(id)
		record.ReportProgress(ctx)
		return !record.runsInWorker(), err
	})
	return record, err
}

// ReportProgress shows the step that a running job is at to whoever waits for it.
func (r Record) ReportProgress(ctx context.Context) {
	if r.State == api.JobRunning && r.Progress != nil {
		progress.Report(ctx, *r.Progress)
	}
}

// Poll calls done until it says so or fails, or the wait is over. It calls it at least
// once, and less often as time passes.
func Poll(ctx context.Context, wait time.Duration, done func() (bool, error)) error {
	const (
		shortestPause = time.Millisecond
		longestPause  = 250 * time.Millisecond
	)
	began := time.Now()
	for {
		ended, err := done()
		if err != nil || ended || time.Since(began) >= wait {
			return err
		}
		pause := min(shortestPause+time.Since(began)/10, longestPause)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
