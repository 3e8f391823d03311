// Package jobdir reads and writes the files of a job's folder that both fronts and
// supervisors use:
//
//	output.N      the job's output from offset N on
//	status.json   the Status of a command that a supervisor follows
//	input.NAME    input that such a command may not have read when its VM was saved
//	watchers/     a FIFO for each process that waits for news of the job
//
// Whoever holds the claim on the command's VM may write the first three.
package jobdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
)

const (
	format     = 1
	statusFile = "status.json"
)

// Dir is the folder of one job.
type Dir string

func (d Dir) path(name string) string { return filepath.Join(string(d), filepath.Base(name)) }

// Status is what is known of a command besides whether it runs. That is in the record
// of its VM.
type Status struct {
	Format int `json:"format"`
	// PID is the id of its process in the guest, once that is known.
	PID int `json:"pid,omitempty"`
	// Ending is nil until the command has ended, and again once a revert has brought it back.
	Ending *Ending `json:"ending,omitempty"`
	// Undone is the ending that the last such revert took back.
	Undone *Ending `json:"undone,omitempty"`
	// RewoundAt is the offset from which the output is that of the last revert's state.
	RewoundAt *int64 `json:"rewound_at,omitempty"`
}

// Ending is how a command ended: with an Exit, with an Error, or Cancelled.
type Ending struct {
	Time      time.Time  `json:"time"`
	Exit      *Exit      `json:"exit,omitempty"`
	Error     *api.Error `json:"error,omitempty"`
	Cancelled bool       `json:"cancelled,omitempty"`
	// SupervisorStarted tells which supervisor saw the command exit or be cancelled. That one
	// never runs it again, since only a new supervisor restores a memory.
	SupervisorStarted time.Time `json:"supervisor_started,omitzero"`
}

// Exit is what the guest reported of a command's end, and what explains it.
type Exit struct {
	Code        int    `json:"code"`
	TimedOut    bool   `json:"timed_out,omitempty"`
	OutOfMemory bool   `json:"out_of_memory,omitempty"`
	Reason      string `json:"reason,omitempty"`
	LostBytes   int64  `json:"lost_bytes,omitempty"`
	OutputHeld  bool   `json:"output_held,omitempty"`
	// MemoryMB is how much memory the guest had.
	MemoryMB int `json:"memory_mb"`
	// These are what the VM was refused while the command ran.
	NetworkRefusals []egress.Event       `json:"network_refusals,omitempty"`
	MountRefusals   []fileserver.Refusal `json:"mount_refusals,omitempty"`
}

// Failed returns an ending with an error, as of now.
func Failed(err error) *Ending { return &Ending{Time: time.Now().UTC(), Error: errdefs.From(err)} }

// Status returns the zero Status for a command of which nothing has been noted.
func (d Dir) Status() (Status, error) {
	status, err := hostfs.ReadJSON[Status](d.path(statusFile), format)
	if errors.Is(err, fs.ErrNotExist) || err != nil && hostfs.IsEmpty(d.path(statusFile)) {
		return Status{}, nil
	}
	return status, err
}

// Update changes the status. One that is damaged starts afresh.
func (d Dir) Update(change func(*Status)) error { return d.update(change, hostfs.WriteJSON) }

// UpdateWithoutSync is Update for a change that a caller waits for. A power cut may lose the status.
func (d Dir) UpdateWithoutSync(change func(*Status)) error {
	return d.update(change, hostfs.WriteJSONWithoutSync)
}

func (d Dir) update(change func(*Status), write func(path string, status Status) error) error {
	status, err := d.Status()
	if err != nil && !errdefs.Is(err, api.CodeCorrupt) {
		return err
	}
	change(&status)
	status.Format = format
	defer d.Notify()
	return write(d.path(statusFile), status)
}

// Sync flushes the job's records to the disk, for a saved memory that will need them.
func (d Dir) Sync() error {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return err
	}
	names := []string{"."}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			names = append(names, entry.Name())
		}
	}
	return hostfs.SyncAll(string(d), names)
}

// SaveInput stores pending input and returns the name of its file, or "" for none. The
// name follows from the content, so any number of saved memories can share the file.
func (d Dir) SaveInput(pending []byte) (string, error) {
	if len(pending) == 0 {
		return "", nil
	}
	sum := sha256.Sum256(pending)
	name := fmt.Sprintf("input.%x", sum[:16])
	if _, err := os.Stat(d.path(name)); err == nil {
		return name, nil
	}
	return name, hostfs.WriteFile(d.path(name), pending)
}

// SaveTempInput is SaveInput for input that is needed only until remove is called.
func (d Dir) SaveTempInput(pending []byte) (name string, remove func(), err error) {
	if len(pending) == 0 {
		return "", func() {}, nil
	}
	name = "input.first"
	remove = func() { _ = os.Remove(d.path(name)) }
	if err := os.WriteFile(d.path(name), pending, 0o600); err != nil {
		remove()
		return "", nil, err
	}
	return name, remove, nil
}

// LoadInput returns what was stored under name.
func (d Dir) LoadInput(name string) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	return os.ReadFile(d.path(name))
}
