package fileserver

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/supervisor/folderwatch"
)

// echo tells the events that the server itself is raising from those of the host's programs.
type echo struct {
	// names are being changed, and closed are the files that were open for writing.
	names  []nameKey
	closed []inode
}

func (e *echo) has(key nameKey, kind folderwatch.Kind) bool {
	if slices.Contains(e.names, key) {
		return true
	}
	if kind != folderwatch.Closed || len(e.closed) == 0 {
		return false
	}
	name := key.tracked()
	return name == nil || slices.Contains(e.closed, name.stamp.inode)
}

// withoutEcho calls change, and drops the events that it raises at the given paths.
func (s *Server) withoutEcho(paths []string, change func()) {
	t := s.tracker
	if t == nil {
		change()
		return
	}
	isOutermost := t.echo == nil
	if isOutermost {
		s.drainEvents()
		t.echo = &echo{}
		t.hasEchoed = true
	}
	for _, path := range paths {
		if key, found := t.keyOf(path); found {
			t.echo.names = append(t.echo.names, key)
		}
	}
	change()
	if isOutermost {
		s.drainEvents()
		t.echo = nil
	}
}

// close closes a file, and the guest does not hear of that.
func (s *Server) close(h *handle) (err error) {
	var stat unix.Stat_t
	if unix.Fstat(h.fd, &stat) != nil || !h.isWriter() && !s.credentials.isOwn(&stat) {
		return unix.Close(h.fd)
	}
	var marked []string
	if s.credentials.isOwn(&stat) {
		marked = append(marked, h.path)
	}
	s.withoutEcho(marked, func() {
		s.markOpenFile(h, &stat)
		if s.tracker != nil && h.isWriter() {
			s.tracker.echo.closed = append(s.tracker.echo.closed, inodeOf(&stat))
		}
		err = unix.Close(h.fd)
	})
	return err
}
