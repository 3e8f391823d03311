package files

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// maxWatches leaves inotify instances for the guest's own programs, even if it has only the usual 128.
const maxWatches = 64

var openWatches atomic.Int32

// Watch sends the changes in a folder until ctx ends. While send blocks they wait in the kernel,
// and if too many do, Watch fails. Each value on syncs asks for changes that are Synced.
func (u User) Watch(
	ctx context.Context, request wire.Watch, syncs <-chan struct{}, send func(wire.Changes) error,
) error {
	defer openWatches.Add(-1)
	if openWatches.Add(1) > maxWatches {
		return errTooManyWatches()
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if errors.Is(err, unix.EMFILE) {
		return errTooManyWatches()
	}
	if err != nil {
		return os.NewSyscallError("inotify_init1", err)
	}
	instance := os.NewFile(uintptr(fd), "inotify")
	defer instance.Close()

	top := u.clean(request.Path)
	release := spareproc.Reserve() // The folder may be in a mount.
	tree, err := newWatchedTree(fd, top, request.Recursive)
	release()
	if err != nil {
		return explain(err)
	}
	w := watch{user: u, top: top, isDetailed: request.Detailed, tree: tree, send: send}
	return w.run(ctx, instance, syncs)
}

func errTooManyWatches() error {
	return errdefs.New(api.CodeLimitExceeded, "the guest has too many watches").
		WithHint("End one, or watch a common parent recursively. At most %d run at once.", maxWatches)
}

// watch sends what happens in a tree.
type watch struct {
	user       User
	top        string
	isDetailed bool
	tree       *watchedTree
	send       func(wire.Changes) error
}

func (w watch) run(ctx context.Context, instance *os.File, syncs <-chan struct{}) error {
	raw, err := instance.SyscallConn()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	readable := make(chan struct{})
	go signalReadable(ctx, raw, readable)

	err = w.send(wire.Changes{Synced: true})
	for err == nil {
		select {
		case <-readable:
			err = w.sendQueued()
		case <-syncs:
			if err := w.sendQueued(); err != nil {
				return err
			}
			err = w.send(wire.Changes{Synced: true})
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// signalReadable sends on readable each time that events arrive, until ctx ends and the file is closed.
func signalReadable(ctx context.Context, raw syscall.RawConn, readable chan<- struct{}) {
	_ = raw.Read(func(uintptr) (isDone bool) {
		select {
		case readable <- struct{}{}:
			return false
		case <-ctx.Done():
			return true
		}
	})
}

// sendQueued sends the changes that the kernel has at this moment, also those before a failure.
func (w watch) sendQueued() error {
	defer spareproc.Reserve()()
	changes, failure := w.tree.readQueued()
	detailer := w.user.newDetailer()
	for len(changes) > 0 {
		batch := changes[:min(len(changes), wire.MaxChanges)]
		changes = changes[len(batch):]
		for i, change := range batch {
			if !w.isDetailed || change.Kind == wire.Removed || change.Kind == wire.MovedAway {
				continue
			}
			if file, err := detailer.describe(filepath.Join(w.top, change.Path)); err == nil {
				batch[i].File = &file
			}
		}
		if err := w.send(wire.Changes{Changes: batch}); err != nil {
			return err
		}
	}
	return explain(failure)
}
