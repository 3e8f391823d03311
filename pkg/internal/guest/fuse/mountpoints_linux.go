package fuse

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// MountPoint is a path below a mount at which something else is mounted.
type MountPoint struct {
	// Path is relative to the top of the mount.
	Path   string
	IsFile bool
}

// mountPoints has the mount points and the folders that lead to them, by their last names.
// If the kernel were told to drop one of these names, it would detach what is mounted there.
type mountPoints map[string][]MountPoint

// SetMountPoints makes these paths exist in the guest, whatever the host has there, and keeps
// them in place until a later call leaves them out. It makes nothing on the host.
func (m *Mount) SetMountPoints(points []MountPoint) {
	reserved := mountPoints{}
	for _, point := range points {
		for ; point.Path != "."; point = (MountPoint{Path: path.Dir(point.Path)}) {
			name := path.Base(point.Path)
			reserved[name] = append(reserved[name], point)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.mountPoints
	m.mountPoints = reserved
	queued := m.notices.queued
	m.reconsiderAll(old)
	m.reconsiderAll(reserved)
	if l := m.host.link; l != nil && m.notices.queued > queued {
		m.awaitNotices(l)
	}
}

// SettleMountPoints waits until the kernel has had every notice so far. One about the name of a
// mount point would otherwise fail the mount there, or detach it. Unlike SetMountPoints, it also
// waits while the host is still attaching, so the host must be about to serve this mount.
func (m *Mount) SettleMountPoints() {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.notices.queued
	m.waitUntil(func() bool { return m.notices.sent >= last })
}

func (m *Mount) reconsiderAll(points mountPoints) {
	for _, named := range points {
		for _, point := range named {
			m.reconsider(point.Path)
		}
	}
}

// reconsider has the kernel ask again for a path that has begun or ceased to be reserved.
func (m *Mount) reconsider(reservedPath string) {
	parent, name := path.Split(reservedPath)
	dir := m.folderAt(parent)
	if dir == nil {
		return
	}
	n := dir.child(name)
	switch isReserved := m.isReserved(dir, name); {
	case isReserved && n == nil:
		delete(dir.folder.absent, name)
		m.invalidateName(dir, name)
	case !isReserved && n != nil && n.isStandIn():
		m.learn(dir, name, remotefs.Attr{})
		m.distrustListing(dir)
	}
}

func (m *Mount) mountPointAt(dir *node, name string) (MountPoint, bool) {
	for _, point := range m.mountPoints[name] {
		if path, err := dir.pathOf(name); err == nil && path == point.Path {
			return point, true
		}
	}
	return MountPoint{}, false
}

func (m *Mount) isReserved(dir *node, name string) bool {
	_, found := m.mountPointAt(dir, name)
	return found
}

// isStandIn reports whether n holds the place of a mount point that the host lacks.
func (n *node) isStandIn() bool { return !n.guestOnly && n.attr.Inode&^(guestInode-1) == guestInode }

// reserve is learn for a name that must stay. It reports false if learn can go on as usual.
func (m *Mount) reserve(dir *node, name string, attr remotefs.Attr) (*node, bool) {
	point, found := m.mountPointAt(dir, name)
	if !found {
		return nil, false
	}
	n := dir.child(name)
	isInUse := n != nil && n.lookups > 0
	switch {
	case isInUse && n.is(attr) && attr.Tracked, !isInUse && attr.Exists():
		return nil, false
	case isInUse && n.is(attr):
		m.update(n, attr)
	case isInUse:
		if n.folder != nil && !n.isStandIn() {
			m.empty(n)
		}
		m.unindex(n)
		n.attr.Inode = guestInode | n.id
		n.current = true
	default:
		mode := uint32(unix.S_IFDIR | 0o755)
		if point.IsFile {
			mode = unix.S_IFREG | 0o644
		}
		n = m.newGuestNode(mode)
		m.invalidateListing(dir)
	}
	m.setName(dir, name, n).tracked = true
	return n, true
}
