// Package audit keeps the append-only record of who did what, and with which
// result.
package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	format      = 1
	currentFile = "audit.jsonl"
	lockTimeout = 30 * time.Second
)

// The results that are not error codes.
const (
	// Started marks a call that has not ended, or whose process died.
	Started = "started"
	OK      = "ok"
)

// Entry is one line of the trail. A call that changes something has two, with
// one ID: the first is written before it runs.
type Entry struct {
	Format  int       `json:"format"`
	Time    time.Time `json:"time"`
	ID      string    `json:"id"`
	Caller  string    `json:"caller"`
	Profile string    `json:"profile,omitempty"`
	Program string    `json:"program,omitempty"`
	Op      string    `json:"op"`
	Effect  op.Effect `json:"effect,omitempty"`
	VMs     []string  `json:"vms,omitempty"`
	// Targets has the ids of the VMs, and of what the call names in the trash.
	Targets []op.Target     `json:"targets,omitempty"`
	Args    json.RawMessage `json:"args,omitempty"`
	// Job is the call's id as a job. The second line has it only if the call became one.
	Job string `json:"job,omitempty"`
	// Writes are the host paths at or below which the call asked to write.
	Writes []string `json:"writes,omitempty"`
	// Result is Started, OK or an error code.
	Result   string `json:"result"`
	Error    string `json:"error,omitempty"`
	ExitCode *int   `json:"exit_code,omitempty"`
	// Written has the first of the host files that the call has written.
	Written      []string `json:"written,omitempty"`
	WrittenCount int      `json:"written_count,omitempty"`

	// endedByJob says that the outcome is not in the trail, but was read from the call's job.
	endedByJob bool
}

// addVM adds a name that the entry does not have yet.
func (e *Entry) addVM(name string) {
	if name != "" && !slices.Contains(e.VMs, name) {
		e.VMs = append(e.VMs, name)
	}
}

// Trail is the audit trail of one home, and an op.Recorder. Any number of
// processes may write to it at once.
type Trail struct {
	dir      string
	maxBytes int64
	maxFiles int
	// isArchive says that it has the calls which another trail has dropped.
	isArchive bool
	// home is the open state directory, for a trail that follows it.
	home *os.File
	// effects and endedJobs complete what is read.
	effects   map[string]op.Effect
	endedJobs map[string]vmjobs.Job
}

// In returns the trail of a Mirage home.
func In(home store.Home, limits config.Audit) Trail {
	return Trail{dir: home.AuditDir(), maxBytes: int64(limits.FileMB) << 20, maxFiles: limits.Files}
}

// Following returns a trail that writes into the open state directory, also if that is
// moved before a long call ends.
func (t Trail) Following(home *os.File) Trail {
	t.home = home
	return t
}

// Begin records a call before it changes anything.
func (t Trail) Begin(intent op.Intent) error {
	if intent.Effect() == op.Read {
		return nil
	}
	err := t.append(entryOf(intent, Started))
	if err == nil {
		return nil
	}
	// A person has to be able to free a full disk. An agent gets no such exception, since it
	// could fill the disk in order to act unrecorded.
	if intent.Client.IsPerson() && errdefs.Is(err, api.CodeNoSpace) {
		return nil
	}
	return fmt.Errorf("the audit trail cannot be written, so nothing was done: %w", err)
}

// End records how a call went.
func (t Trail) End(intent op.Intent, result op.Result, outcome error) {
	// A person's listings, and the shell's completions, would bury all else.
	if intent.Client.IsPerson() && intent.Effect() == op.Read {
		return
	}
	if errors.Is(outcome, op.ErrGoesOn) {
		return
	}
	entry := entryOf(intent, OK)
	if outcome == nil {
		entry.addResult(intent.Needs, result)
	} else {
		entry.setError(outcome)
	}
	// The work is done by now. If this line is lost, the call stays "started".
	_ = t.append(entry)
}

func entryOf(intent op.Intent, result string) Entry {
	needs := intent.Needs
	entry := Entry{
		Format:  format,
		Time:    time.Now().UTC().Truncate(time.Millisecond),
		ID:      intent.ID,
		Caller:  intent.Client.Name,
		Profile: intent.Client.Profile,
		Program: scrub(intent.Client.Program),
		Op:      intent.Op.Name,
		Effect:  intent.Effect(),
		Args:    redactArgs(intent.Args, intent.Contents),
		Job:     intent.Job,
		Writes:  firstPaths(slices.Concat(needs.Writes, needs.WorkspaceWrites)),
		Result:  result,
	}
	for _, name := range slices.Concat(needs.VMs, needs.FormerVMs, needs.Creates, []string{intent.RanIn}) {
		entry.addVM(name)
	}
	for _, target := range needs.Targets {
		if target.Kind == op.VMTarget || target.Kind == op.TrashTarget {
			entry.Targets = append(entry.Targets, target)
		}
	}
	return entry
}

func (t Trail) append(entry Entry) error {
	line, err := op.NewResult(entry)
	if err != nil {
		return err
	}
	if t.home != nil {
		t.dir = filepath.Join(hostfs.PathOf(t.home), filepath.Base(t.dir))
	}
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock, err := hostfs.Lock(ctx, t.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	return t.writeLine(line.Value)
}

// writeLine adds a line to the current file, and rotates that if it is full. The caller holds
// the lock on the folder.
func (t Trail) writeLine(line []byte) error {
	file, err := os.OpenFile(filepath.Join(t.dir, currentFile), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// A full disk or a power cut can leave half a line, which must not spoil this one.
	var last [1]byte
	if n, _ := file.ReadAt(last[:], info.Size()-1); n == 1 && last[0] != '\n' {
		line = slices.Insert(line, 0, '\n')
	}
	if _, err := file.Write(append(line, '\n')); err != nil {
		return err
	}
	if info.Size()+int64(len(line)) < t.maxBytes {
		return nil
	}
	return t.rotate()
}

// rotate numbers the full file and drops the oldest beyond the limit. A number is
// never reused, so a log shipper can follow.
func (t Trail) rotate() error {
	rotated := t.rotatedFiles()
	newest := 0
	if len(rotated) > 0 {
		_, _ = fmt.Sscanf(filepath.Base(rotated[len(rotated)-1]), "audit-%d", &newest)
	}
	next := filepath.Join(t.dir, fmt.Sprintf("audit-%08d.jsonl", newest+1))
	err := os.Rename(filepath.Join(t.dir, currentFile), next)
	surplus := max(0, len(rotated)+1-t.maxFiles)
	for _, old := range rotated[:surplus] {
		err = errors.Join(err, t.drop(old))
	}
	return err
}

// rotatedFiles lists the rotated files, oldest first.
func (t Trail) rotatedFiles() []string {
	entries, _ := os.ReadDir(t.dir) // A trail without a folder has no files.
	var paths []string
	for _, entry := range entries {
		if ok, _ := filepath.Match("audit-*.jsonl", entry.Name()); ok {
			paths = append(paths, filepath.Join(t.dir, entry.Name()))
		}
	}
	return paths
}
