package fileserver

import (
	"context"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lockTimeout is how long a change waits for another guest or a copy to finish its own.
	lockTimeout = 2 * time.Minute
	// maxTurnFolders is how many folders stay open during a turn.
	maxTurnFolders = 64
)

// turn is what the requests of one batch share, since getting it costs more than most of them
// do. They had all arrived before the turn began, so it is out of date for none.
type turn struct {
	// locked says that the server has the folder's lock.
	locked bool
	// rootChecked says that the mount's host path has been found to name the open root.
	rootChecked bool
	// folders has descriptors by path. opened also has those that no longer count.
	folders map[string]int
	opened  []int
}

// acquireLock takes the folder's lock, which is kept for the changes that follow in this turn.
func (s *Server) acquireLock() error {
	if s.turn.locked {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockTimeout, unix.EBUSY)
	defer cancel()
	if err := s.lock.Acquire(ctx); err != nil {
		return err
	}
	s.turn.locked = true
	// Whoever had the lock may have moved folders.
	s.forgetFolders()
	return nil
}

func (s *Server) releaseLock() {
	if s.turn.locked {
		s.turn.locked = false
		s.lock.Release()
	}
}

// forgetFolders has each path resolved anew. Places that are in use stay valid.
func (s *Server) forgetFolders() {
	s.turn.rootChecked = false
	clear(s.turn.folders)
}

// endTurn must not be called while a place is in use.
func (s *Server) endTurn() {
	s.releaseLock()
	s.forgetFolders()
	for _, fd := range s.turn.opened {
		_ = unix.Close(fd)
	}
	s.turn.opened = s.turn.opened[:0]
}

// enter is descend for a folder that the next request is likely to need too.
func (s *Server) enter(folder string) (place, error) {
	if folder == "" {
		return s.top(), nil
	}
	if fd, isOpen := s.turn.folders[folder]; isOpen {
		return place{dir: fd, name: ".", borrowed: true}, nil
	}
	at, err := s.descend(strings.Split(folder, "/"))
	if err == nil && len(s.turn.opened) < maxTurnFolders {
		s.turn.folders[folder] = at.dir
		s.turn.opened = append(s.turn.opened, at.dir)
		at.borrowed = true
	}
	return at, err
}

// unlockingStream lets go of the folder's lock before each write. Otherwise a guest that does
// not read its replies would keep all others from changing the folder.
type unlockingStream struct {
	io.ReadWriter
	server *Server
}

func (u unlockingStream) Write(data []byte) (int, error) {
	u.server.releaseLock()
	return u.ReadWriter.Write(data)
}
