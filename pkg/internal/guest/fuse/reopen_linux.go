package fuse

import (
	"errors"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// On a new link an open file has no handle, and can get one only while it has a name.
// So it is opened again as soon as possible, and always before the guest takes that name.

// reopenAllFiles gives each open file a handle on the current link, before the host can
// delete or replace it.
func (m *Mount) reopenAllFiles() {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	l := m.host.currentLink()
	if l == nil {
		return
	}
	for _, f := range m.files {
		if f.reopenIfNeeded(l) != nil {
			m.host.drop(l)
			return
		}
	}
}

// askToUnname sends a request about a name in dir, by which loser will lose its own name.
// loser may be nil.
func (m *Mount) askToUnname(dir *node, name string, q remotefs.Request, loser *node) (err error) {
	if q.Path, err = dir.path(name); err != nil {
		return err
	}
	var open []*file
	if loser != nil {
		open = loser.files
	}
	_, err = m.host.retry(q, func(l *link, q remotefs.Request) (remotefs.Reply, error) {
		for _, f := range open {
			if err := f.reopenIfNeeded(l); err != nil {
				return remotefs.Reply{}, err
			}
		}
		return l.ask(q)
	})
	return err
}

// reopenIfNeeded fails only if the link breaks. A file that cannot be opened again gives
// its error when it is next used.
func (f *file) reopenIfNeeded(l *link) error {
	if f.link == l || f.node.local != nil {
		return nil
	}
	if err := f.reopen(l); errors.Is(err, errLinkBroke) {
		return err
	}
	return nil
}
