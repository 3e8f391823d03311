package boot

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

const (
	rootDisk    = "/dev/vda"
	modulesDisk = "/dev/vdb"
	// bootModules is the initramfs's folder of the modules that reach the root.
	bootModules = "/modules/"
	diskTimeout = 10 * time.Second
)

// filesystem holds the arguments of one mount.
type filesystem struct {
	source, target, kind string
	flags                uintptr
	options              string
}

// mount makes the target if it is missing.
func (f filesystem) mount() error {
	err := unix.Mount(f.source, f.target, f.kind, f.flags, f.options)
	if errors.Is(err, unix.ENOENT) && os.MkdirAll(f.target, 0o755) == nil {
		err = unix.Mount(f.source, f.target, f.kind, f.flags, f.options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", f.source, f.target, err)
	}
	return nil
}

const noProgramsOrDevices = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// The kernel's file systems. The first two are mounted in the initramfs as well as the root.
var (
	devFS = filesystem{
		source:  "devtmpfs",
		target:  "/dev",
		kind:    "devtmpfs",
		flags:   unix.MS_NOSUID,
		options: "mode=755",
	}
	procFS = filesystem{source: "proc", target: "/proc", kind: "proc", flags: noProgramsOrDevices}
	sysFS  = filesystem{source: "sysfs", target: "/sys", kind: "sysfs", flags: noProgramsOrDevices}
	ptsFS  = filesystem{
		source:  "devpts",
		target:  "/dev/pts",
		kind:    "devpts",
		flags:   unix.MS_NOSUID | unix.MS_NOEXEC,
		options: "gid=5,mode=620,ptmxmode=666",
	}
	shmFS = filesystem{
		source:  "tmpfs",
		target:  "/dev/shm",
		kind:    "tmpfs",
		flags:   unix.MS_NOSUID | unix.MS_NODEV,
		options: "mode=1777",
	}
	queueFS = filesystem{
		source: "mqueue",
		target: "/dev/mqueue",
		kind:   "mqueue",
		flags:  noProgramsOrDevices,
	}
	cgroupFS = filesystem{
		source: "cgroup2",
		target: "/sys/fs/cgroup",
		kind:   "cgroup2",
		flags:  noProgramsOrDevices,
	}
	runFS = filesystem{
		source:  "tmpfs",
		target:  "/run",
		kind:    "tmpfs",
		flags:   unix.MS_NOSUID | unix.MS_NODEV,
		options: "mode=755",
	}
)

// mountEarly mounts what PID 1 needs in the initramfs.
func mountEarly() error {
	if err := devFS.mount(); err != nil {
		return err
	}
	return procFS.mount()
}

// enterRoot leaves the initramfs for the root disk.
func enterRoot() error {
	timerslack.Loosen()
	if err := loadBootModules(); err != nil {
		return err
	}
	adoptConsole()
	deadline := time.Now().Add(diskTimeout)
	for unix.Access(rootDisk, unix.F_OK) != nil && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	// Zeroing inode tables would fill a sparse disk, and prefetching bitmaps keep
	// an idle guest busy. With lazytime, a small write needs no journal entry.
	root := filesystem{
		source:  rootDisk,
		target:  "/root",
		kind:    "ext4",
		flags:   unix.MS_LAZYTIME,
		options: "noinit_itable,no_prefetch_block_bitmaps",
	}
	if err := root.mount(); err != nil {
		return err
	}
	if err := unix.Chdir(root.target); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("moving the root: %w", err)
	}
	return unix.Chroot(".")
}

func loadBootModules() error {
	order, err := os.ReadFile(bootModules + "order")
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(string(order)) {
		// A module for a processor feature refuses to load without it.
		if err := insertModule(bootModules + name); err != nil && !errors.Is(err, unix.ENODEV) {
			warn("loading "+name, err)
		}
		_ = unix.Unlink(bootModules + name) // This frees its memory.
	}
	return nil
}

// mountSystem mounts what programs expect, whatever the image has there.
func mountSystem(options Options) error {
	for _, needed := range []filesystem{devFS, procFS, sysFS} {
		if err := needed.mount(); err != nil {
			return err
		}
	}
	for _, optional := range []filesystem{ptsFS, shmFS, queueFS, cgroupFS} {
		if err := optional.mount(); err != nil {
			warn("preparing the guest", err)
		}
	}
	if err := mountRun(options.Init != ""); err != nil {
		warn("preparing the guest", err)
	}
	// None of these is worth a warning where the image or its disk forbids it.
	_ = unix.Symlink("/proc/self/fd", "/dev/fd")
	_ = unix.Symlink("/proc/self/fd/0", "/dev/stdin")
	_ = unix.Symlink("/proc/self/fd/1", "/dev/stdout")
	_ = unix.Symlink("/proc/self/fd/2", "/dev/stderr")
	_ = unix.Symlink("/proc/kcore", "/dev/core")
	makeSharedFolder("/tmp")
	linkMountTable()
	return nil
}

// linkMountTable makes /etc/mtab a link, as Docker does. A file there could only list the
// mounts of the machine that built the image.
func linkMountTable() {
	const link = "/etc/mtab"
	var stat unix.Stat_t
	if err := unix.Lstat(link, &stat); err != nil {
		_ = unix.Mkdir("/etc", 0o755)
	} else if stat.Mode&unix.S_IFMT == unix.S_IFREG {
		_ = unix.Unlink(link)
	} else {
		return
	}
	_ = unix.Symlink("/proc/mounts", link)
}
