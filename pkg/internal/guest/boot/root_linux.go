package boot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

const (
	rootDisk    = "/dev/vda"
	modulesDisk = "/dev/vdb"
	// bootModules is the initramfs's folder of the modules that reach the root.
	bootModules  = "/modules/"
	diskPatience = 10 * time.Second
)

// filesystem is one to mount.
type filesystem struct {
	source, target, kind string
	flags                uintptr
	options              string
}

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

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// These two serve the initramfs as well as the root.
var (
	devices   = filesystem{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"}
	processes = filesystem{"proc", "/proc", "proc", inert, ""}
)

// enterRoot leaves the initramfs for the root disk.
func enterRoot() error {
	if err := devices.mount(); err != nil {
		return err
	}
	if err := processes.mount(); err != nil {
		return err
	}
	timerslack.Loosen()
	if err := loadBootModules(); err != nil {
		return err
	}
	adoptConsole()
	for deadline := time.Now().Add(diskPatience); unix.Access(rootDisk, unix.F_OK) != nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	// Zeroing inode tables would fill a sparse disk, and prefetching bitmaps keep
	// an idle guest busy. With lazytime, a small write needs no journal entry.
	root := filesystem{rootDisk, "/root", "ext4", unix.MS_LAZYTIME, "noinit_itable,no_prefetch_block_bitmaps"}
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
func mountSystem() error {
	for _, needed := range []filesystem{devices, processes, {"sysfs", "/sys", "sysfs", inert, ""}} {
		if err := needed.mount(); err != nil {
			return err
		}
	}
	for _, usual := range []filesystem{
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, ""},
	} {
		if err := usual.mount(); err != nil {
			warn("preparing the guest", err)
		}
	}
	if err := mountRun(); err != nil {
		warn("preparing the guest", err)
	}
	// None of these is worth a warning where the image or its disk forbids it.
	_ = unix.Symlink("/proc/self/fd", "/dev/fd")
	_ = unix.Symlink("/proc/self/fd/0", "/dev/stdin")
	_ = unix.Symlink("/proc/self/fd/1", "/dev/stdout")
	_ = unix.Symlink("/proc/self/fd/2", "/dev/stderr")
	if unix.Mkdir("/tmp", 0o755) == nil {
		_ = unix.Chmod("/tmp", 0o1777)
	}
	return nil
}

// mountRun gives /run a tmpfs with the folders that the image has there, since
// its servers count on theirs, as on /run/postgresql.
func mountRun() error {
	type folder struct {
		path string
		stat unix.Stat_t
	}
	var folders []folder
	_ = filepath.WalkDir("/run", func(path string, entry fs.DirEntry, err error) error {
		found := folder{path: path}
		if err == nil && entry.IsDir() && unix.Lstat(path, &found.stat) == nil {
			folders = append(folders, found)
		}
		return nil
	})
	if err := (filesystem{"tmpfs", "/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"}).mount(); err != nil {
		return err
	}
	var errs []error
	for _, f := range folders {
		errs = append(errs, os.MkdirAll(f.path, 0o700), unix.Chown(f.path, int(f.stat.Uid), int(f.stat.Gid)), unix.Chmod(f.path, f.stat.Mode&0o7777))
	}
	return errors.Join(append(errs, os.MkdirAll(runDir, 0o755))...)
}

// growRoot extends the mounted root over a disk that is larger.
func growRoot() error {
	const (
		superblockAt, blocksLowAt, blockShiftAt, blocksHighAt = 1024, 0x4, 0x18, 0x150
		resizeRequest                                         = 0x40086610 // EXT4_IOC_RESIZE_FS
	)
	disk, err := os.Open(rootDisk)
	if err != nil {
		return err
	}
	defer disk.Close()
	super := make([]byte, 512)
	if _, err := disk.ReadAt(super, superblockAt); err != nil {
		return err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(super[at:])) }
	blocks := uint64(size) >> (10 + field(blockShiftAt))
	if blocks <= field(blocksHighAt)<<32|field(blocksLowAt) {
		return nil
	}
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	// Under noinit_itable the kernel would zero the new inode tables on the spot:
	// 1 GiB of writes for a disk of 64.
	if err := remountRoot("init_itable"); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), resizeRequest, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		err = errno
	}
	return errors.Join(err, remountRoot("noinit_itable"))
}

func remountRoot(option string) error {
	return filesystem{rootDisk, "/", "ext4", unix.MS_REMOUNT | unix.MS_LAZYTIME, option}.mount()
}
