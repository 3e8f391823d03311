package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	// maxSocketPath is the longest path that macOS allows a socket.
	maxSocketPath = 103
	// maxSocketDir leaves room for the 38 bytes that go-plugin adds to it.
	maxSocketDir = 64
)

// SocketDir returns an owner-only folder whose path is short enough for Unix
// sockets: in the home if that fits, and otherwise in /tmp.
func (h Home) SocketDir() (string, error) {
	dir := h.Absolute().path(socketsDir)
	if len(dir) > maxSocketDir {
		dir = sharedSocketDir()
	}
	return dir, makePrivate(dir)
}

// sharedSocketDir serves all the homes of this user that have a long path.
func sharedSocketDir() string { return fmt.Sprintf("/tmp/mirage-%d", os.Geteuid()) }

// makePrivate makes a folder that only this user can enter, or checks that it is one.
func makePrivate(dir string) error {
	if err := ignoreExist(os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || ownerOf(info) != os.Geteuid() {
		return errdefs.New(api.CodeDenied, "%s is not a private folder of yours", dir).
			WithHint("Remove it, and Mirage makes it again.")
	}
	return nil
}

// ownSocket returns where a recorded socket is now. One that was made in a home has
// moved with it, so the recorded path may be gone or belong to another home.
func (h Home) ownSocket(recorded string) string {
	folder := filepath.Dir(recorded)
	if filepath.Base(filepath.Dir(folder)) != socketsDir {
		return recorded
	}
	return h.Absolute().path(socketsDir, filepath.Base(folder), filepath.Base(recorded))
}

// dialable returns a path to a socket that is short enough to connect to. A home that
// has moved to a long path reaches the sockets that it brought through a link.
func (h Home) dialable(socket string) string {
	if len(socket) <= maxSocketPath {
		return socket
	}
	sockets := h.Absolute().path(socketsDir)
	relative, err := filepath.Rel(sockets, socket)
	if err != nil {
		return socket
	}
	if err := makePrivate(sharedSocketDir()); err != nil {
		return socket
	}
	_ = os.Symlink(sockets, h.socketLink()) // it is there after the first time
	return filepath.Join(h.socketLink(), relative)
}

// socketLink returns the short path of the link that dialable makes.
func (h Home) socketLink() string {
	return fmt.Sprintf("%s/moved-%.8x", sharedSocketDir(), sha256.Sum256([]byte(h.Absolute().Dir)))
}

// isDead reports whether a socket is known to have no process behind it. One that
// cannot be reached for another reason, such as a frozen supervisor, is not.
func (h Home) isDead(socket string) bool {
	conn, err := net.DialTimeout("unix", h.dialable(socket), time.Second) //nolint:noctx // it answers at once
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOTSOCK) ||
		errors.Is(err, fs.ErrNotExist)
}

// removeDeadSocket removes a socket and the folder that was made for it. In the shared
// folder a live one can belong to the home that this one is a copy of.
func (h Home) removeDeadSocket(socket string) {
	info, err := os.Lstat(socket)
	if err == nil && info.Mode().Type() == fs.ModeSocket && h.isDead(socket) {
		_ = os.Remove(socket)
		_ = os.Remove(filepath.Dir(socket))
	}
}

// deadSockets finds what supervisors that were killed have left in the home.
func (h Home) deadSockets() []Garbage {
	var garbage []Garbage
	folders := h.foldersIn(socketsDir)
	for _, dir := range folders {
		dead := olderThan(dir, time.Minute)
		for _, name := range entries(dir) {
			dead = dead && h.isDead(filepath.Join(dir, name))
		}
		if dead {
			garbage = append(garbage, Garbage{Kind: "dead socket", Path: dir})
		}
	}
	if len(folders) == 0 && olderThan(h.socketLink(), 0) {
		garbage = append(garbage, Garbage{Kind: "dead socket", Path: h.socketLink()})
	}
	return garbage
}
