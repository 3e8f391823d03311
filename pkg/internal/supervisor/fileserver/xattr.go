package fileserver

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

const (
	// A guest can use only the attributes with guestPrefix, and none with miragePrefix.
	guestPrefix  = "user."
	miragePrefix = "user.mirage."

	// ownerAttribute holds the owner that guests see. Its value is the number of the
	// format, the user and the group.
	ownerAttribute = miragePrefix + "owner"
	ownerFormat    = "1:%d:%d"

	// maxXattr is Linux's limit for a value, and for a list of names.
	maxXattr = 64 << 10
)

func isGuestXattr(name string) bool {
	// A Mac's disk may ignore the letter case of these names too.
	return strings.HasPrefix(name, guestPrefix) && !strings.HasPrefix(pathfold.Fold(name), miragePrefix)
}

func (s *Server) getXattr(h *handle, name string) (remotefs.Reply, error) {
	if !isGuestXattr(name) {
		return remotefs.Reply{}, errNoXattr
	}
	value := s.replyBuffer(maxXattr)
	n, err := unix.Fgetxattr(h.fd, name, value)
	return remotefs.Reply{Data: value[:max(n, 0)]}, err
}

func (s *Server) listXattrs(h *handle) (remotefs.Reply, error) {
	names := s.replyBuffer(maxXattr)
	n, err := unix.Flistxattr(h.fd, names)
	var reply remotefs.Reply
	for name := range bytes.SplitAfterSeq(names[:max(n, 0)], []byte{0}) {
		if isGuestXattr(string(name)) {
			reply.Data = append(reply.Data, name...)
		}
	}
	return reply, err
}

// changeXattr carries out SetOwner, SetXattr and RemoveXattr.
func (s *Server) changeXattr(h *handle, stat *unix.Stat_t, request remotefs.Request) error {
	// The host's tools ignore the owner, so chown -R may pass over protected files.
	if request.Op == remotefs.SetOwner {
		return writeOwner(h.fd, request.Owner)
	}
	name, value, _ := strings.Cut(string(request.Data), "\x00")
	if !isGuestXattr(name) {
		return unix.EPERM
	}
	if isRegular(stat) {
		if _, err := s.guard.Write(s.hostPath(h.path)); err != nil {
			return err
		}
	}
	if request.Op == remotefs.RemoveXattr {
		return unix.Fremovexattr(h.fd, name)
	}
	flags := 0
	if request.Has(remotefs.Exclusive) {
		flags |= unix.XATTR_CREATE
	}
	if request.Has(remotefs.MustExist) {
		flags |= unix.XATTR_REPLACE
	}
	return unix.Fsetxattr(h.fd, name, []byte(value), flags)
}

func writeOwner(fd int, owner remotefs.Owner) error {
	if owner.IsSet {
		return unix.Fsetxattr(fd, ownerAttribute, fmt.Appendf(nil, ownerFormat, owner.UID, owner.GID), 0)
	}
	if err := unix.Fremovexattr(fd, ownerAttribute); !errors.Is(err, errNoXattr) {
		return err
	}
	return nil
}

// readOwner returns the owner that get finds in a file's attribute, if there is one.
func readOwner(get func(name string, value []byte) (int, error)) remotefs.Owner {
	var value [32]byte
	n, err := get(ownerAttribute, value[:])
	if err != nil {
		return remotefs.Owner{}
	}
	owner := remotefs.Owner{IsSet: true}
	if _, err := fmt.Sscanf(string(value[:n]), ownerFormat, &owner.UID, &owner.GID); err != nil {
		return remotefs.Owner{}
	}
	return owner
}

func (s *Server) ownerAt(path string) remotefs.Owner {
	return readOwner(func(name string, value []byte) (int, error) {
		return unix.Lgetxattr(s.hostPath(path), name, value)
	})
}

func (h *handle) owner() remotefs.Owner {
	return readOwner(func(name string, value []byte) (int, error) {
		return unix.Fgetxattr(h.fd, name, value)
	})
}
