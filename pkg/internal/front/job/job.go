package job

import (
	"context"
	"encoding/json"
	"errors"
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
	// handedOver says that a supervisor has taken the folder over.
	handedOver bool
}

// How much of its command, and of an error's message, a job's record holds.
const (
	maxCommand = 200
	maxMessage = 16 << 10
)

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
	j.record.VM, j.record.Command = vm, strings.ToValidUTF8(command[:min(len(command), maxCommand)], "")
	_ = j.save()
}

// Followable reports whether the caller can come back for the job. One that waits
// for ever cannot: it is a command, or on another host.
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

// HandOver leaves the job to the supervisor of a VM, which follow must ask to take it.
// No output is added meanwhile, nor afterwards if follow succeeds. logged is how much
// there has been.
func (j *Job) HandOver(vmID string, follow func(logged int64) error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.keep(); err != nil {
		return err
	}
	j.record.VMID = vmID
	err := j.save()
	if err == nil {
		err = follow(j.output.End())
	}
	if err != nil {
		j.record.VMID = ""
		_ = j.save()
		return err
	}
	j.handedOver = true
	j.release()
	return nil
}

// Keep gives the job a folder, if it has none yet, and returns its id.
func (j *Job) Keep() (string, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record.ID, j.keep()
}

func (j *Job) keep() (err error) {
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
	if j.lock, err = hostfs.LockDir(context.Background(), dir); err != nil {
		return err
	}
	if j.workerLock, err = lockAsWorker(dir); err != nil {
		return err
	}
	if j.pipes, err = openPipes(dir, j.cancel); err != nil {
		return err
	}
	j.output.MoveTo(jobdir.Dir(dir))
	return j.save()
}

func (j *Job) save() error {
	if j.lock == nil {
		return nil
	}
	j.saved = time.Now()
	// The lock is on the job's folder, wherever its home has been moved.
	return hostfs.RewriteJSON(filepath.Join(hostfs.PathOf(j.lock), recordFile), j.record)
}

// Input returns what later callers feed to the job.
func (j *Job) Input() (io.Reader, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.TakesInput = true
	if err := errors.Join(j.keep(), j.save()); err != nil {
		return nil, err
	}
	return j.pipes.stdin, nil
}

// Writer returns a writer that adds to the job's output. It never fails, since
// a command should not die of the host's full disk.
func (j *Job) Writer(stream jobdir.Stream) io.Writer { return outputWriter{j, stream} }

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
	if j.output.End()+int64(len(p)) > jobdir.InMemory {
		_ = j.keep()
	}
	j.output.Add(w.stream, p)
	return len(p), nil
}

func (j *Job) noteProgress(event progress.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	newStep := j.record.Progress == nil || j.record.Progress.Step != event.Step
	j.record.Progress = &event
	if newStep || event.Finished || time.Since(j.saved) > 500*time.Millisecond {
		_ = j.save()
	}
}

func (j *Job) finish(result json.RawMessage, err error, cancelled bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record.State, j.record.Result, j.record.Progress, j.record.Ended = api.JobFinished, result, nil, time.Now().UTC()
	if err != nil {
		j.record.State, j.record.Error = api.JobFailed, errdefs.From(err)
		j.record.Error.Message = redact.Message(j.record.Error.Message, maxMessage)
		j.record.Error.Hint = redact.Message(j.record.Error.Hint, maxMessage)
		if cancelled {
			j.record.State, j.record.Error = api.JobCancelled, nil
		}
	}
	_ = j.save()
	j.release()
}

func (j *Job) release() {
	j.output.Close()
	if j.pipes != nil {
		j.pipes.close()
	}
	// Closing a nil file does nothing.
	_ = j.workerLock.Close()
	_ = j.lock.Close()
	j.lock, j.workerLock, j.pipes = nil, nil, nil
}
