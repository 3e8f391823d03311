package job

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// Job is a call as seen from the process that runs it.
type Job struct {
	folder     Folder
	cancel     context.CancelFunc
	detached   chan struct{}
	detach     func()
	followable bool
	events     chan op.Event

	mu     sync.Mutex
	record Record
	// The locks and pipes are set once the job has a folder.
	lock       *os.File
	workerLock *os.File
	pipes      *pipes
	output     jobdir.Spool
	saved      time.Time
	// answer replaces the api.Pending of a detached job.
	answer *op.Result
	// forwards are the ports of a run.
	forwards []api.Forward
	// handedOver says that a supervisor has taken the folder over.
	handedOver bool
}

// How much of its command, and of an error's message, a job's record holds.
const (
	maxCommand = 200
	maxMessage = 16 << 10
)

// progressSaveInterval is how often the progress within one step is written to the record.
const progressSaveInterval = 500 * time.Millisecond

// Describe says what the job runs, and where, for lists of jobs. Credentials in
// the command are left out.
func (j *Job) Describe(vm, command string) { j.describe(vm, redact.Line(command, maxCommand)) }

// DescribeArgv is Describe for a program and its arguments.
func (j *Job) DescribeArgv(vm string, argv []string) {
	words := redact.Argv(argv[:min(len(argv), maxCommand)], maxCommand)
	j.describe(vm, strings.Join(words, " "))
}

func (j *Job) describe(vm, command string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.VM = vm
	j.record.Command = strings.ToValidUTF8(command[:min(len(command), maxCommand)], "")
	_ = j.save()
}

// SetTerminal notes that the job's command has a terminal.
func (j *Job) SetTerminal() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.Terminal = true
	_ = j.save()
}

// SetPID notes the id of the command's process in its guest.
func (j *Job) SetPID(pid int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.PID = pid
	_ = j.save()
	j.notify()
}

// notify wakes those who follow the job. The caller holds mu.
func (j *Job) notify() {
	if j.lock != nil {
		jobdir.Dir(hostfs.PathOf(j.lock)).Notify()
	}
}

// SetCheckpoint notes the snapshot that the job's VM has taken before the call.
func (j *Job) SetCheckpoint(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.Checkpoint = name
	_ = j.save()
}

// SetForwards notes the ports of a run, for the answer that its caller gets if it becomes a job.
func (j *Job) SetForwards(forwards []api.Forward) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.forwards = forwards
}

// Followable reports whether the caller can come back later for the job's result. The
// command line and the front of a fleet cannot, and wait until the job ends.
func (j *Job) Followable() bool { return j.followable }

// Detach answers the caller now, with the job's id. The handler carries on.
func (j *Job) Detach() { j.detach() }

// Detached is closed when the caller is due to get the job's id rather than its result.
func (j *Job) Detached() <-chan struct{} { return j.detached }

// DetachWith is Detach for work whose result is known before it ends.
func (j *Job) DetachWith(answer op.Result) {
	j.mu.Lock()
	j.answer = &answer
	j.mu.Unlock()
	j.detach()
}

// ID returns the job's id, under which it can be found once it has a folder.
func (j *Job) ID() string { return j.record.ID }

// VM returns the name that Describe was given.
func (j *Job) VM() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record.VM
}

// IsKept reports whether the job has a folder, and so can be found by its id.
func (j *Job) IsKept() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lock != nil || j.handedOver
}

// HandOver passes the job to the supervisor of a VM. follow must ask that supervisor to take
// it, and is told how many bytes of output have been logged. This process adds no output while
// follow runs, nor afterwards if follow succeeds.
func (j *Job) HandOver(vmID string, follow func(logged int64) error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.ensureFolder(); err != nil {
		return err
	}
	j.record.VMID = vmID
	if err := j.save(); err != nil {
		j.undoHandOver()
		return err
	}
	if err := follow(j.output.End()); err != nil {
		j.undoHandOver()
		return err
	}
	j.handedOver = true
	j.release()
	// The job read as running while it was held, even if its command had ended.
	j.folder.Dir(j.record.ID).Notify()
	return nil
}

func (j *Job) undoHandOver() {
	j.record.VMID = ""
	_ = j.save()
}

// Keep gives the job a folder, if it has none yet, and returns its id.
func (j *Job) Keep() (string, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record.ID, j.ensureFolder()
}

// ensureFolder moves the job from memory to a folder of its own. The caller holds mu.
func (j *Job) ensureFolder() (err error) {
	if j.lock != nil || j.handedOver {
		return nil
	}
	dir := j.folder.dir(j.record.ID)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			j.release()
			_ = os.RemoveAll(dir)
		}
	}()
	j.lock, err = hostfs.LockDir(context.Background(), dir)
	if err != nil {
		return err
	}
	j.workerLock, err = lockAsWorker(dir)
	if err != nil {
		return err
	}
	j.pipes, err = openPipes(dir, j.cancel, j.events)
	if err != nil {
		return err
	}
	j.output.MoveTo(jobdir.Dir(dir))
	return j.save()
}

// save writes the record, if the job has a folder. The caller holds mu.
func (j *Job) save() error {
	if j.lock == nil {
		return nil
	}
	j.saved = time.Now()
	// The lock is on the job's folder, wherever its home has been moved.
	path := filepath.Join(hostfs.PathOf(j.lock), recordFile)
	if !j.record.TakesInput {
		return hostfs.RewriteJSON(path, j.record)
	}
	// A background command should start as fast as any other. A power cut ends it anyway,
	// unless its VM was saved, and a save flushes this file.
	return hostfs.RewriteJSONWithoutSync(path, j.record)
}

// Events returns the signals and terminal sizes that later callers send to the job.
func (j *Job) Events() <-chan op.Event { return j.events }

// Input returns what later callers feed to the job.
func (j *Job) Input() (io.Reader, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.TakesInput = true
	if err := j.ensureFolder(); err != nil {
		return nil, err
	}
	if err := j.save(); err != nil {
		return nil, err
	}
	return j.pipes.stdin, nil
}

// CloseInput ends what Input has returned.
func (j *Job) CloseInput() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.pipes != nil {
		j.pipes.closeInput()
	}
}

// Writer returns a writer that adds to the job's output. It never fails, since
// a command should not die of the host's full disk.
func (j *Job) Writer(stream jobdir.Stream) io.Writer {
	return outputWriter{job: j, stream: stream}
}

type outputWriter struct {
	job    *Job
	stream jobdir.Stream
}

func (w outputWriter) Write(p []byte) (int, error) {
	j := w.job
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.handedOver {
		return len(p), nil
	}
	if j.output.End()+int64(len(p)) > jobdir.MaxInMemory {
		_ = j.ensureFolder()
	}
	j.output.Add(w.stream, p)
	return len(p), nil
}

func (j *Job) noteProgress(event progress.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	newStep := j.record.Progress == nil || j.record.Progress.Step != event.Step
	j.record.Progress = &event
	if newStep || event.Finished || time.Since(j.saved) > progressSaveInterval {
		_ = j.save()
	}
}

// finish writes the last record. Work that succeeded counts as finished even if it was cancelled.
func (j *Job) finish(result json.RawMessage, err error, cancelled bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.Result = result
	j.record.Progress = nil
	j.record.Ended = time.Now().UTC()
	switch {
	case err == nil:
		j.record.State = api.JobFinished
	case cancelled:
		j.record.State = api.JobCancelled
	default:
		j.record.State = api.JobFailed
		j.record.Error = errdefs.From(err)
		j.record.Error.Message = redact.Message(j.record.Error.Message, maxMessage)
		j.record.Error.Hint = redact.Message(j.record.Error.Hint, maxMessage)
	}
	_ = j.save()
	j.notify()
	j.release()
}

// release closes the job's files. Once the lock is free, readers take the record as final.
func (j *Job) release() {
	j.output.Close()
	if j.pipes != nil {
		j.pipes.close()
	}
	// Closing a nil file does nothing.
	_ = j.workerLock.Close()
	_ = j.lock.Close()
	j.lock = nil
	j.workerLock = nil
	j.pipes = nil
}
