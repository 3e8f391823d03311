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

// askToRemoveName sends an unlink, rmdir or rename of a name in dir. loser is the node that
// will be left without a name, or nil. Its open files get their handles first.
func (m *Mount) askToRemoveName(
	dir *node, name string, request remotefs.Request, loser *node,
) error {
	path, err := dir.path(name)
	if err != nil {
		return err
	}
	request.Path = path
	var open []*file
	if loser != nil {
		open = loser.files
	}
	_, err = m.host.retry(request, func(l *link, request remotefs.Request) (remotefs.Reply, error) {
		for _, f := range open {
			if err := f.reopenIfNeeded(l); err != nil {
				return remotefs.Reply{}, err
			}
		}
		return l.ask(request)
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
