package fileserver

import (
	"context"
	"sync"
)

// Gate admits the requests of any number of servers, and can make them wait. A
// request that waits has had no effect, so a guest may safely send it again. The
// zero Gate is open.
type Gate struct {
	mu sync.Mutex
	// opened is nil while the gate is open, and is closed when it opens again.
	opened chan struct{}
	// inside counts the servers whose requests have been admitted and not yet answered.
	inside int
	// emptied is closed when inside next falls to zero, if someone waits for that.
	emptied chan struct{}
	changes uint64
}

// Close admits no further request, and waits until each that was admitted has had
// its reply sent. The gate stays closed even if ctx ends first.
func (g *Gate) Close(ctx context.Context) error {
	g.mu.Lock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
	if g.inside > 0 && g.emptied == nil {
		g.emptied = make(chan struct{})
	}
	emptied := g.emptied
	g.mu.Unlock()

	if emptied == nil {
		return nil
	}
	select {
	case <-emptied:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Open admits requests again.
func (g *Gate) Open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// Changes returns how many requests for a change have been admitted so far.
func (g *Gate) Changes() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.changes
}

// enter waits until the requests that have arrived are admitted. Unless it fails, leave must follow.
func (g *Gate) enter(ctx context.Context) error {
	for ctx.Err() == nil {
		opened := g.tryEnter()
		if opened == nil {
			return nil
		}
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// tryEnter returns nil if it admitted the request, and otherwise what to wait for.
func (g *Gate) tryEnter() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		return g.opened
	}
	g.inside++
	return nil
}

// countChange is called between enter and leave, for each request for a change.
func (g *Gate) countChange() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.changes++
}

func (g *Gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	if g.inside == 0 && g.emptied != nil {
		close(g.emptied)
		g.emptied = nil
	}
}
