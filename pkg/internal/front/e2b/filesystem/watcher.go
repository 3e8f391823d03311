package filesystem

import (
	"context"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// maxQueuedBytes is how much of a watcher's events may wait for a poll. It is about 30,000 of them.
const maxQueuedBytes = 2 << 20

// watcher keeps the events of a watch for a client that polls.
type watcher struct {
	watch *watch
	// ended is closed once no event can be added.
	ended chan struct{}
	// turn is full while a request to sync awaits its answer.
	turn chan struct{}

	mu         sync.Mutex
	queue      []event
	queuedSize int
	// failure is why the watcher has ended.
	failure error
	// synced is closed at the answer to a request to sync. It is nil while there is no request.
	synced chan struct{}
}

// newWatcher takes over a watch that has started.
func newWatcher(w *watch) *watcher {
	kept := &watcher{watch: w, ended: make(chan struct{}), turn: make(chan struct{}, 1)}
	go func() {
		defer close(kept.ended)
		defer w.stop()
		failure := panics.Catch(kept.collect)
		kept.mu.Lock()
		defer kept.mu.Unlock()
		kept.failure = failure
	}()
	return kept
}

func (w *watcher) collect() error {
	for change := range w.watch.events {
		if err := w.add(change); err != nil {
			return err
		}
	}
	return w.watch.err
}

func (w *watcher) add(change api.FileEvent) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if change.Type == api.FileSynced {
		if w.synced != nil {
			close(w.synced)
			w.synced = nil
			<-w.turn
		}
		return nil
	}
	queued := eventOf(change)
	w.queuedSize += queued.cost()
	if w.queuedSize > maxQueuedBytes {
		return errdefs.New(api.CodeLimitExceeded, "more events came between two polls than a watcher keeps").
			WithHint("Later changes were lost. Begin a new watch, and poll it more often.")
	}
	w.queue = append(w.queue, queued)
	return nil
}

// take returns all that has happened until now. Once the watcher has ended and has no event left,
// it returns the reason.
func (w *watcher) take(ctx context.Context) ([]event, error) {
	if err := w.sync(ctx); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.queue
	if len(events) == 0 {
		return nil, w.failure
	}
	w.queue = nil
	w.queuedSize = 0
	return events, nil
}

// sync waits for the events that are on their way. A client that has just written a file expects
// to find that in its next poll.
func (w *watcher) sync(ctx context.Context) error {
	select {
	case w.turn <- struct{}{}:
	case <-w.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
	// From here on, only the answer gives the turn back. So a poll that gives up leaves no answer
	// behind that the next could take for its own.
	synced := make(chan struct{})
	w.mu.Lock()
	w.synced = synced
	w.mu.Unlock()
	select {
	case w.watch.syncs <- struct{}{}:
	default: // Only a guest that answers unasked leaves a request waiting.
	}
	select {
	case <-synced:
	case <-w.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (w *watcher) hasEnded() bool {
	select {
	case <-w.ended:
		return true
	default:
		return false
	}
}
