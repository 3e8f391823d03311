package mounts

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/fuse"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Table holds a guest's mounts. Its methods are those of agent.Mounter.
type Table struct {
	// changing is held through each change, which may wait for the host. It guards the
	// fields of the entries.
	changing sync.Mutex
	// mu is also held to change entries, so that commands can read them meanwhile.
	mu sync.Mutex
	// entries are sorted by guest path, which puts each before those that lie in it.
	entries []*entry

	activate sync.Once
	spawning sync.Mutex
	// active says, under spawning, that a host folder has been mounted.
	active bool
}

// entry is one mount.
type entry struct {
	// guest is the path that the host gave, and dir the same with its links resolved.
	guest, dir string
	isFile     bool
	source     source
	// shown is what the mount point showed when the entry was mounted there. It is zero
	// while the entry is detached.
	shown fileID
	// dropped says that the host no longer wants it.
	dropped bool
}

// source is what an entry shows.
type source interface {
	// mount mounts it at dir. That happens again each time that it has been detached.
	mount(dir string) error
}

func (e *entry) isBelow(outer *entry) bool { return vm.GuestBelow(e.guest, outer.guest) }

// isAttached reports whether the entry is at its mount point. Root may have unmounted it.
func (e *entry) isAttached() bool {
	if e.shown == (fileID{}) {
		return false
	}
	now, err := e.identify()
	return err == nil && now == e.shown
}

// fileID tells the top of a mount from what it covers.
type fileID struct{ device, inode uint64 }

func (e *entry) identify() (fileID, error) {
	stat, err := statCached(e.dir)
	id := fileID{device: unix.Mkdev(stat.Dev_major, stat.Dev_minor)}
	// A host folder has a device of its own, but the host may replace its top.
	if e.hostFiles() == nil {
		id.inode = stat.Ino
	}
	return id, err
}

func (t *Table) find(guest string) *entry {
	for _, e := range t.entries {
		if e.guest == guest {
			return e
		}
	}
	return nil
}

// outerOf returns the innermost entry that e lies in, or nil.
func (t *Table) outerOf(e *entry) *entry {
	for _, outer := range slices.Backward(t.entries) {
		if e.isBelow(outer) {
			return outer
		}
	}
	return nil
}

// isInHostFolder reports whether the innermost mount around a guest path shows the host's files.
func (t *Table) isInHostFolder(guest string) bool {
	outer := t.outerOf(&entry{guest: guest})
	return outer != nil && outer.hostFiles() != nil
}

// KeepMounts unmounts everything but what is at paths. What lies in a host folder has to wait
// for ArrangeMounts.
func (t *Table) KeepMounts(paths []string) {
	t.changing.Lock()
	defer t.changing.Unlock()
	for _, e := range t.entries {
		if !slices.Contains(paths, e.guest) {
			e.dropped = true
		}
	}
	for _, e := range slices.Clone(t.entries) {
		if e.dropped && t.isReachable(e, nil) {
			t.remove(e)
		}
	}
}

// ArrangeMounts removes the mounts that were dropped, and puts back those that were detached.
// served has the guest paths of the host folders that can be entered.
func (t *Table) ArrangeMounts(served []string) error {
	// A start ends with this call, and the guest must have its locks again by then.
	for _, mount := range t.hostMounts(func(guest string) bool { return slices.Contains(served, guest) }) {
		mount.AwaitResume()
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	var failures []error
	for _, e := range slices.Clone(t.entries) {
		if t.isReachable(e, served) {
			failures = append(failures, t.settle(e))
		}
	}
	return errors.Join(failures...)
}

// isReachable reports whether every host folder on the way to e is among served.
func (t *Table) isReachable(e *entry, served []string) bool {
	return !slices.ContainsFunc(t.entries, func(outer *entry) bool {
		return e.isBelow(outer) && outer.hostFiles() != nil && !slices.Contains(served, outer.guest)
	})
}

// settle removes an entry that was dropped, and puts back one that was detached.
func (t *Table) settle(e *entry) error {
	switch {
	case e.dropped:
		t.remove(e)
		return nil
	case e.isAttached():
		return nil
	case e.hostFiles().isLost():
		t.remove(e) // The host sees its stream end, and asks for it again.
		return nil
	default:
		return t.attach(e)
	}
}

// put makes wanted the entry at its path. If the one that is there isSame, that stays
// and is returned. The host must be serving the host folders on the way.
func (t *Table) put(wanted *entry, isSame func(*entry) bool) (*entry, error) {
	for _, outer := range slices.Clone(t.entries) {
		if !wanted.isBelow(outer) {
			continue
		}
		if err := t.settle(outer); err != nil {
			return nil, err
		}
	}
	if old := t.find(wanted.guest); old != nil {
		if !old.dropped && isSame(old) {
			if old.isAttached() {
				return old, nil
			}
			return old, t.attach(old)
		}
		t.remove(old)
	}

	entries := append(slices.Clone(t.entries), wanted)
	slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.guest, b.guest) })
	t.setEntries(entries)
	if err := t.attach(wanted); err != nil {
		t.remove(wanted)
		return nil, err
	}
	return wanted, nil
}

func (t *Table) setEntries(entries []*entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries = entries
}

// attach mounts an entry at its path. Those that lie in it are left detached.
func (t *Table) attach(e *entry) error { return explain(e, t.tryAttach(e)) }

// explain turns a failure to mount into an error for the host. err may be nil.
func explain(e *entry, err error) error {
	if err == nil {
		return nil
	}
	return errdefs.New(api.CodeInvalidArgument, "the guest cannot mount at %s: %w", e.guest, err).
		WithHint("%s", hintFor(e, err))
}

func hintFor(e *entry, err error) string {
	switch {
	case errors.Is(err, errLink):
		return "Give the path that the link leads to."
	case errors.Is(err, unix.EROFS):
		return "Make that path in the read-only volume first, or choose another."
	case e.isFile:
		return "Give the whole path of the file, such as /etc/app.conf. The guest's kernel needs FUSE."
	case e.hostFiles() != nil:
		return "Choose a path that is a folder or does not exist. The guest's kernel needs FUSE."
	default:
		return "Choose a path that is a folder or does not exist."
	}
}

func (t *Table) tryAttach(e *entry) error {
	e.shown = fileID{}
	if err := t.detachInner(e); err != nil {
		return err
	}
	t.reserveMountPoints(t.outerOf(e))
	if err := t.makeMountPoint(e); err != nil {
		return err
	}
	if t.isInHostFolder(e.guest) {
		t.outerOf(e).hostFiles().fuse.Load().SettleMountPoints()
	}
	if err := e.source.mount(e.dir); err != nil {
		return err
	}
	t.reserveMountPoints(e)
	var err error
	e.shown, err = e.identify()
	if err != nil {
		return err
	}
	if t.outerOf(e) == nil {
		// With a copy it can be put back after root has unmounted it. An old kernel makes none.
		_ = e.hostFiles().keepCopy(e.dir)
		return nil
	}
	// The way to it may be blocked by the time that it has to move.
	return e.hostFiles().keepCopy(e.dir)
}

// detachInner takes away the mounts that e is about to cover.
func (t *Table) detachInner(e *entry) error {
	for _, inner := range t.entries {
		if !inner.isBelow(e) {
			continue
		}
		// Those further in have gone with the mount that they lie in.
		if inner.isAttached() {
			if err := inner.hostFiles().keepCopy(inner.dir); err != nil {
				return err
			}
			detach(inner.dir)
			t.markInnerDetached(inner)
		}
		inner.shown = fileID{}
	}
	return nil
}

func (t *Table) markInnerDetached(e *entry) {
	for _, inner := range t.entries {
		if inner.isBelow(e) {
			inner.shown = fileID{}
		}
	}
}

// remove unmounts an entry for good. Those that lie in it are left detached.
func (t *Table) remove(e *entry) {
	if e.shown != (fileID{}) {
		t.markInnerDetached(e)
	}
	if host := e.hostFiles(); host != nil {
		host.close()
	} else if e.isAttached() {
		detach(e.dir)
	}
	isRemoved := func(other *entry) bool { return other == e }
	t.setEntries(slices.DeleteFunc(slices.Clone(t.entries), isRemoved))
	t.reserveMountPoints(t.outerOf(e))
}

// reserveMountPoints tells a host folder which paths in it are mount points. outer may be nil.
func (t *Table) reserveMountPoints(outer *entry) {
	if outer == nil || outer.hostFiles() == nil || outer.hostFiles().fuse.Load() == nil {
		return
	}
	var points []fuse.MountPoint
	for _, e := range t.entries {
		if t.outerOf(e) == outer {
			points = append(points, fuse.MountPoint{Path: e.pathIn(outer), IsFile: e.isFile})
		}
	}
	outer.hostFiles().fuse.Load().SetMountPoints(points)
}

// pathIn returns the entry's path relative to one that it lies in.
func (e *entry) pathIn(outer *entry) string {
	return strings.TrimPrefix(e.guest, outer.guest+"/")
}

// detach removes whatever is mounted at dir, in use or not, with all that is mounted in it.
func detach(dir string) { _ = unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }
