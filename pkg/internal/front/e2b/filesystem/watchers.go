package filesystem

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
)

const (
	// maxWatchers is for the whole server. Each guest has a limit of its own.
	maxWatchers = 512
	// watcherIdleLimit is how long a watcher lasts without a poll.
	watcherIdleLimit = 15 * time.Minute
)

// watchers are the watches that clients poll, as Python's synchronous SDK does.
type watchers struct {
	idleLimit time.Duration

	mu   sync.Mutex
	kept map[watcherKey]keptWatcher
}

// watcherKey includes the sandbox, so that no other can use the id.
type watcherKey struct{ vm, id string }

type keptWatcher struct {
	*watcher
	expiry *time.Timer
}

func newWatchers(idleLimit time.Duration) *watchers {
	return &watchers{idleLimit: idleLimit, kept: map[watcherKey]keptWatcher{}}
}

func (ws *watchers) create(ctx context.Context, sandbox envd.Sandbox, request *watchRequest) (*watcherID, error) {
	w := startWatch(context.WithoutCancel(ctx), sandbox, *request)
	// A client that leaves before it has the id could never remove the watcher.
	detach := context.AfterFunc(ctx, w.stop)
	defer detach()
	if err := w.awaitStart(); err != nil {
		return nil, err
	}
	key := watcherKey{vm: sandbox.VM, id: rand.Text()}
	if err := ws.keep(key, w); err != nil {
		w.stop()
		return nil, err
	}
	return &watcherID{WatcherID: key.id}, nil
}

func (ws *watchers) keep(key watcherKey, w *watch) error {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	// One that has ended, as with its sandbox, is only kept to tell its next poll why.
	for other, kept := range ws.kept {
		if len(ws.kept) >= maxWatchers && kept.hasEnded() {
			kept.expiry.Stop()
			delete(ws.kept, other)
		}
	}
	if len(ws.kept) >= maxWatchers {
		return errdefs.New(api.CodeLimitExceeded, "the server has %d watchers already", maxWatchers).
			WithHint("Stop those that are no longer needed.")
	}
	expiry := time.AfterFunc(ws.idleLimit, func() { ws.drop(key) })
	ws.kept[key] = keptWatcher{watcher: newWatcher(w), expiry: expiry}
	return nil
}

func (ws *watchers) poll(ctx context.Context, sandbox envd.Sandbox, request *watcherID) (*eventsReply, error) {
	ws.mu.Lock()
	kept, found := ws.kept[watcherKey{vm: sandbox.VM, id: request.WatcherID}]
	if found {
		kept.expiry.Reset(ws.idleLimit)
	}
	ws.mu.Unlock()
	if !found {
		return nil, ws.errNoWatcher(request.WatcherID)
	}
	events, err := kept.take(ctx)
	return &eventsReply{Events: events}, err
}

func (ws *watchers) remove(_ context.Context, sandbox envd.Sandbox, request *watcherID) (*envd.Empty, error) {
	if !ws.drop(watcherKey{vm: sandbox.VM, id: request.WatcherID}) {
		return nil, ws.errNoWatcher(request.WatcherID)
	}
	return &envd.Empty{}, nil
}

func (ws *watchers) drop(key watcherKey) (found bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	kept, found := ws.kept[key]
	if found {
		kept.expiry.Stop()
		kept.watch.stop()
		delete(ws.kept, key)
	}
	return found
}

func (ws *watchers) errNoWatcher(id string) error {
	return errdefs.New(api.CodeNotFound, "this sandbox has no watcher %.80q", id).
		WithHint("Begin a new watch. One ends when it is not polled for %g minutes.", ws.idleLimit.Minutes())
}
