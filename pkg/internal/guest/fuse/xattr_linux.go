package fuse

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// xattrPrefix begins the only extended attributes that the host has for a guest. The kernel
// asks for security.capability before a write, so the rest is answered here.
const xattrPrefix = "user."

func (n *node) hasXattrs() bool { return n.copy == nil && (n.isRegular() || n.folder != nil) }

func (m *Mount) getxattr(n *node, room uint32, name string) error {
	if !strings.HasPrefix(name, xattrPrefix) || !n.hasXattrs() {
		return unix.ENOTSUP
	}
	reply, err := m.askAbout(n, remotefs.Request{Op: remotefs.GetXattr, Data: []byte(name)})
	if err != nil {
		return err
	}
	return m.replySized(reply.Data, room)
}

func (m *Mount) listxattr(n *node, room uint32) error {
	if !n.hasXattrs() {
		return m.replySized(nil, room)
	}
	reply, err := m.askAbout(n, remotefs.Request{Op: remotefs.ListXattrs})
	// On a disk, the names can be listed without the right to read the file.
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.ESTALE) && n.folder != nil {
		return m.replySized(nil, room)
	}
	if err != nil {
		return err
	}
	return m.replySized(reply.Data, room)
}

// replySized answers with data, or with its size if the caller has offered no room.
func (m *Mount) replySized(data []byte, room uint32) error {
	switch {
	case room == 0:
		addToReply(m, xattrIn{Size: uint32(len(data))})
	case len(data) > int(room):
		return unix.ERANGE
	default:
		m.replyData = data
	}
	return nil
}

// changeXattr sets or removes an attribute. data is its name, a NUL, and any value.
func (m *Mount) changeXattr(n *node, op remotefs.Op, flags uint32, data []byte) error {
	if !bytes.HasPrefix(data, []byte(xattrPrefix)) || !n.hasXattrs() {
		return unix.ENOTSUP
	}
	request := remotefs.Request{Op: op, Data: bytes.Clone(data)}
	if flags&unix.XATTR_CREATE != 0 {
		request.Flags |= remotefs.Exclusive
	}
	if flags&unix.XATTR_REPLACE != 0 {
		request.Flags |= remotefs.MustExist
	}
	return m.changeAttribute(n, request)
}
