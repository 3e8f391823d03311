package mounts

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// localDir is the source of a local folder. It shows what the guest's own disk has at the same
// path, beneath all mounts. So its content does not depend on the mounts around it, and
// images and file calls find it there without knowing of it.
type localDir struct {
	table    *Table
	guest    string
	uid, gid int
}

// MountLocalDir has a path show the guest's own disk. If it lies in no other mount, that
// takes only a folder.
func (t *Table) MountLocalDir(guest string, uid, gid int) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	wanted := &entry{guest: guest, source: localDir{table: t, guest: guest, uid: uid, gid: gid}}
	isAround := func(outer *entry) bool { return wanted.isBelow(outer) && !outer.dropped }
	if !slices.ContainsFunc(t.entries, isAround) {
		return explain(wanted, t.makePlainDir(wanted, uid, gid))
	}
	_, err := t.put(wanted, func(old *entry) bool {
		_, isLocal := old.source.(localDir)
		return isLocal
	})
	return err
}

// makePlainDir makes a local folder that has nothing to cover.
func (t *Table) makePlainDir(e *entry, uid, gid int) error {
	if old := t.find(e.guest); old != nil {
		t.remove(old)
	}
	dir, err := Resolve("/", e.guest, t.mountPoints())
	if err != nil {
		return err
	}
	if slices.Contains(t.mountPoints(), dir) {
		return fmt.Errorf("%w: it leads into the mount at %s", errLink, dir)
	}
	// A folder that is there is left as it is, whoever owns it.
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, uid, gid)
}

func (l localDir) mount(dir string) error {
	e := l.table.find(l.guest)
	outermost := e
	for outer := e; outer != nil; outer = l.table.outerOf(outer) {
		outermost = outer
	}
	stage, err := os.MkdirTemp("/dev", ".mirage-")
	if err != nil {
		return err
	}
	defer os.Remove(stage)
	// A bind mount leaves out the mounts inside it, and so shows what they cover.
	if err := bind(path.Dir(outermost.dir), stage); err != nil {
		return err
	}
	defer detach(stage)
	if err := unix.Mount("", stage, "", unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	below := path.Base(outermost.dir) + strings.TrimPrefix(e.guest, outermost.guest)
	covered, err := makePath(stage, below, false)
	if err != nil {
		return err
	}
	if err := giveIfUnused(covered, l.uid, l.gid, l.table.isInHostFolder(l.guest)); err != nil {
		return err
	}
	return bind(covered, dir)
}

func bind(from, to string) error {
	return os.NewSyscallError("mount", unix.Mount(from, to, "", unix.MS_BIND, ""))
}

// giveIfUnused gives a user a folder that is as a new one is. What an image has filled keeps its
// owner. Every user can write a host folder, so a folder that stands in for a part of one
// is opened to all.
func giveIfUnused(dir string, uid, gid int, inHostFolder bool) error {
	untouched, err := isUntouched(dir)
	if err != nil || !untouched {
		return err
	}
	empty, err := isEmpty(dir)
	if err != nil || !empty {
		return err
	}
	if inHostFolder {
		if err := os.Chmod(dir, 0o777); err != nil {
			return err
		}
	}
	return os.Chown(dir, uid, gid)
}
