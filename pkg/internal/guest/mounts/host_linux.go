package mounts

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/guest/fuse"
	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// hostFiles is the source of a folder or a file of the host.
type hostFiles struct {
	hostPath string
	options  fuse.Options
	// fuse is nil until it has been mounted.
	fuse atomic.Pointer[fuse.Mount]
	// copy is a mount of the same file system that is attached nowhere. It keeps the file
	// system alive while it is detached.
	copy *os.File
}

// hostFiles returns the entry's source, or nil if that is not the host.
func (e *entry) hostFiles() *hostFiles {
	host, _ := e.source.(*hostFiles)
	return host
}

// Mount mounts a host folder or file, or finds it mounted, as it is after a restore.
func (t *Table) Mount(spec wire.Mount, uid, gid int) (attach func(io.ReadWriter), err error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.activate.Do(t.prepareForSpawns)
	defer spareproc.Reserve()()
	options := fuse.Options{
		Dir:      spec.Guest,
		ReadOnly: spec.ReadOnly,
		IsFile:   spec.IsFile,
		UID:      uid,
		GID:      gid,
		CopyDir:  "/",
	}
	wanted := &entry{
		guest:  spec.Guest,
		isFile: spec.IsFile,
		source: &hostFiles{hostPath: spec.Host, options: options},
	}
	e, err := t.put(wanted, func(old *entry) bool {
		host := old.hostFiles()
		if host == nil || host.hostPath != spec.Host || old.isFile != spec.IsFile {
			return false
		}
		return host.fuse.Load().Alive() && (old.isAttached() || !host.isLost())
	})
	if err != nil {
		return nil, err
	}
	host := e.hostFiles()
	mount := host.fuse.Load()
	if host.options.ReadOnly != spec.ReadOnly {
		host.options.ReadOnly = spec.ReadOnly
		// The kernel refuses while a file is open for writing. The host enforces it anyway.
		_ = mount.SetReadOnly(spec.ReadOnly)
	}
	mount.Detach()
	return func(stream io.ReadWriter) { <-mount.Resume(stream, spec.Outcomes) }, nil
}

func (h *hostFiles) mount(dir string) error {
	if h.copy == nil {
		mount, err := fuse.New(h.options)
		if err != nil {
			return err
		}
		h.fuse.Store(mount)
		return nil
	}
	err := unix.MoveMount(int(h.copy.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	if err != nil {
		return os.NewSyscallError("move_mount", err)
	}
	// The copy is now the mount, so the next move needs another.
	h.dropCopy()
	if err := h.keepCopy(dir); err != nil {
		return err
	}
	return h.fuse.Load().SetReadOnly(h.options.ReadOnly)
}

// isLost reports whether a mount that has been detached cannot be put back. h may be nil.
func (h *hostFiles) isLost() bool { return h != nil && (h.copy == nil || !h.fuse.Load().Alive()) }

// keepCopy makes sure that the mount at dir survives being detached. h may be nil, since other
// sources can simply be mounted again.
func (h *hostFiles) keepCopy(dir string) error {
	if h == nil || h.copy != nil {
		return nil
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	h.copy = os.NewFile(uintptr(fd), dir)
	return nil
}

func (h *hostFiles) dropCopy() {
	if h.copy != nil {
		_ = h.copy.Close()
		h.copy = nil
	}
}

func (h *hostFiles) close() {
	if mount := h.fuse.Load(); mount != nil {
		mount.Close()
	}
	h.dropCopy()
}

// hostMounts returns the mounts of the host whose guest paths are wanted. It does not wait
// for a change that is under way.
func (t *Table) hostMounts(wanted func(guest string) bool) (mounts []*fuse.Mount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		host := e.hostFiles()
		if host != nil && host.fuse.Load() != nil && wanted(e.guest) {
			mounts = append(mounts, host.fuse.Load())
		}
	}
	return mounts
}

// HoldMounts calls Hold on the mounts at dirs. Inner ones go first, while the way to them
// is still open.
func (t *Table) HoldMounts(ctx context.Context, dirs []string) error {
	held := t.hostMounts(func(guest string) bool { return slices.Contains(dirs, guest) })
	for _, mount := range slices.Backward(held) {
		if err := mount.Hold(ctx); err != nil {
			return err
		}
	}
	return nil
}

// RefreshMounts calls Refresh on every mount of the host.
func (t *Table) RefreshMounts() {
	for _, mount := range t.hostMounts(func(string) bool { return true }) {
		mount.Refresh()
	}
}

// Flush calls Flush on every mount of the host. commandsRun reports whether a command has a
// process left, which might have files open.
func (t *Table) Flush(commandsRun func() bool) (failure error) {
	for _, mount := range t.hostMounts(func(string) bool { return true }) {
		mount.Flush(commandsRun())
		failure = cmp.Or(failure, mount.TakeFailure())
	}
	return failure
}

// ReadNames lists a folder without the kernel's help, if it is one of the host's.
func (t *Table) ReadNames(dir, after string, limit int) (names []pathfilter.Name, more, ok bool) {
	for _, mount := range t.hostMounts(func(guest string) bool { return vm.GuestWithin(dir, guest) }) {
		entries, more, ok := mount.ReadNames(dir, after, limit)
		if !ok {
			continue
		}
		for _, entry := range entries {
			names = append(names, pathfilter.Name{Name: entry.Name, Type: fileType(entry.Attr.Mode)})
		}
		return names, more, true
	}
	return nil, false, false
}

func fileType(mode uint32) fs.FileMode {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return 0
	case unix.S_IFDIR:
		return fs.ModeDir
	default:
		return pathfilter.UnknownType
	}
}
