package job

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	workerLockFile = "worker.lock"
	cancellingFile = "cancelling"

	// If a job still runs continueAfter its cancel, its worker is sent SIGCONT. A worker that
	// has not even read the order after a further killAfter is killed.
	continueAfter = time.Second
	killAfter     = 9 * time.Second
	// endTimeout is how long a job has to tidy up.
	endTimeout = 30 * time.Second
)

// Cancel ends a job that a worker runs, and returns its record. One that has ended
// already is left as it is.
func (f Folder) Cancel(ctx context.Context, id string) (Record, error) {
	if _, err := f.Get(id); err != nil {
		return Record{}, err
	}
	// Only an acknowledgement of this order shows that the worker is alive now.
	_ = os.Remove(filepath.Join(f.dir(id), cancellingFile))
	// This fails only if the job has ended.
	_, _ = f.send(ctx, id, controlPipe, []byte{orderCancel})
	record, err := f.Await(ctx, id, continueAfter)
	if err != nil || !record.runsInWorker() {
		return record, err
	}
	// A worker that is merely stopped gets to end the job in order, and keeps its other jobs.
	f.signalWorker(id, unix.SIGCONT)
	if f.workerIsFrozen(ctx, id, killAfter) && f.signalWorker(id, unix.SIGKILL) {
		return f.markCancelled(ctx, id)
	}
	return f.Await(ctx, id, endTimeout)
}

// acknowledgeCancel is the worker's sign that it has read the order to cancel.
func acknowledgeCancel(dir string) {
	_ = os.WriteFile(filepath.Join(dir, cancellingFile), nil, 0o600)
}

// workerIsFrozen reports whether the wait passed with no sign of life from the job's worker.
func (f Folder) workerIsFrozen(ctx context.Context, id string, wait time.Duration) bool {
	responded := false
	err := Poll(ctx, wait, func() (bool, error) {
		_, err := os.Stat(filepath.Join(f.dir(id), cancellingFile))
		responded = err == nil || !hostfs.Held(f.dir(id))
		return responded, nil
	})
	return err == nil && !responded
}

// markCancelled writes the last record of a job whose worker was killed to end it.
func (f Folder) markCancelled(ctx context.Context, id string) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	lock, err := hostfs.LockDir(ctx, f.dir(id))
	if err != nil {
		return Record{}, err
	}
	defer lock.Close()
	record, err := f.Get(id)
	if err != nil || record.State != api.JobRunning {
		return record, err
	}
	record.State = api.JobCancelled
	record.Progress = nil
	record.Ended = time.Now().UTC()
	return record, hostfs.RewriteJSON(filepath.Join(f.dir(id), recordFile), record)
}

// lockAsWorker marks this process as the one that runs a job. It takes a POSIX lock, since
// the kernel can tell the pid of its holder. A pid in a file could be out of date.
func lockAsWorker(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, workerLockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// signalWorker signals the other process that runs a job at this moment, and reports
// whether there was one.
func (f Folder) signalWorker(id string, signal unix.Signal) bool {
	file, err := os.Open(filepath.Join(f.dir(id), workerLockFile))
	if err != nil {
		return false
	}
	defer file.Close()
	holder := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &holder); err != nil {
		return false
	}
	// A holder in another PID namespace has no pid here.
	if holder.Type == unix.F_UNLCK || holder.Pid <= 0 {
		return false
	}
	return unix.Kill(int(holder.Pid), signal) == nil
}
