package tart

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/textfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The files of a VM's folder.
const (
	configFile = "config.json"
	diskFile   = "disk.img"
	nvramFile  = "nvram.bin"
	// memoryFile is there while Tart has the VM suspended.
	memoryFile = "state.vzvmsave"
)

// asifMagic begins a disk in Apple's sparse image format.
const asifMagic = "shdw"

// Folder is the folder of a VM that Tart or Lume made. While it is open, they
// cannot start that VM.
type Folder struct {
	// Bundle describes the VM, and names no files.
	Bundle vm.Bundle
	// Digest is a hash of config.json and the disk's size. It does not cover the disk's content.
	Digest string

	path                string
	config, disk, nvram *os.File
}

// IsFolder reports whether path is meant to be a VM's folder. Open says what it lacks.
func IsFolder(path string) bool {
	return exists(filepath.Join(path, diskFile)) || exists(filepath.Join(path, nvramFile))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Open reads a VM's folder. The caller closes it.
func Open(path string) (*Folder, error) {
	folder := &Folder{path: path}
	if err := folder.open(); err != nil {
		_ = folder.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return folder, nil
}

func (f *Folder) open() error {
	configJSON, err := f.readConfig()
	if err != nil {
		return err
	}
	diskSize, err := f.openDisk()
	if err != nil {
		return err
	}
	f.Bundle, err = Describe(configJSON, diskSize)
	if err != nil {
		return err
	}
	// A suspended VM's memory is not imported, so what its guest had yet to write is lost.
	f.Bundle.Files.Unsynced = exists(filepath.Join(f.path, memoryFile))
	f.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(configJSON, diskSize)))

	if !KeepsNVRAM(f.Bundle) {
		return nil
	}
	f.nvram, _, err = f.openFile(nvramFile, MaxNVRAMSize)
	return err
}

// readConfig opens, locks and reads config.json. The file stays open to hold the lock.
func (f *Folder) readConfig() (configJSON []byte, err error) {
	f.config, _, err = f.openFile(configFile, MaxConfigSize)
	if err != nil {
		return nil, err
	}
	if err := f.lock(); err != nil {
		return nil, err
	}
	return io.ReadAll(textfile.NewReader(io.LimitReader(f.config, MaxConfigSize)))
}

// openDisk opens disk.img, and refuses one that is not raw.
func (f *Folder) openDisk() (size int64, err error) {
	f.disk, size, err = f.openFile(diskFile, MaxDiskSize)
	if err != nil {
		return 0, err
	}
	magic := make([]byte, len(asifMagic))
	if _, err := f.disk.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	if string(magic) == asifMagic {
		return 0, errDiskFormat("asif")
	}
	return size, nil
}

// openFile returns a file of the folder and its size. It refuses a link, which could
// show a guest any file of the host.
func (f *Folder) openFile(name string, limit int64) (*os.File, int64, error) {
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	const flags = os.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK
	file, err := os.OpenFile(filepath.Join(f.path, name), flags, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, errdefs.New(api.CodeInvalidArgument, "it has no %s", name).
			WithHint("Name the folder of one VM, such as ~/.tart/vms/NAME or ~/.lume/NAME.")
	case errors.Is(err, unix.ELOOP):
		return nil, 0, errNotRegular(name)
	case err != nil:
		return nil, 0, err
	}
	size, err := checkedSize(file, name, limit)
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, size, nil
}

// checkedSize returns the size of a file, which must be regular and within the limit.
func checkedSize(file *os.File, name string, limit int64) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, errNotRegular(name)
	}
	if info.Size() > limit {
		return 0, errdefs.New(api.CodeLimitExceeded,
			"its %s may have at most %s", name, vm.FormatBytes(limit))
	}
	return info.Size(), nil
}

func errNotRegular(name string) error {
	return errdefs.New(api.CodeInvalidArgument, "its %s is not a regular file", name).
		WithHint("Put the file itself in the folder. Mirage follows no link there.")
}

// lock refuses a VM that is running, since a copy of its disk would be torn. Both
// programs lock config.json while they run a VM: Tart with fcntl, and Lume with flock.
func (f *Folder) lock() error {
	err := takeSharedLocks(f.config)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return errdefs.New(api.CodeWrongState, "the VM is running").
			WithHint("Stop it with `tart stop` or `lume stop`, and import it again.")
	}
	// Any other failure means a file system without locks, where neither program can run a VM.
	return nil
}

func takeSharedLocks(file *os.File) error {
	err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
	if err != nil {
		return err
	}
	return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
}

// CloneInto gives dir independent copies of the VM's disks, which share their
// blocks with the originals where the file system allows it.
func (f *Folder) CloneInto(ctx context.Context, dir string) (vm.Bundle, error) {
	step := progress.Begin(ctx, "Copying the disk of "+filepath.Base(f.path), 0)
	defer step.End()
	bundle := f.Bundle
	bundle.Files.Disk = disk.NewRawName()
	if err := hostfs.CloneFile(ctx, f.disk, filepath.Join(dir, bundle.Files.Disk)); err != nil {
		return vm.Bundle{}, err
	}
	if f.nvram == nil {
		return bundle, nil
	}
	bundle.Files.NVRAM = vm.NewID() + ".nvram"
	return bundle, hostfs.CloneFile(ctx, f.nvram, filepath.Join(dir, bundle.Files.NVRAM))
}

// Close lets Tart or Lume start the VM again.
func (f *Folder) Close() error {
	var err error
	for _, file := range []*os.File{f.config, f.disk, f.nvram} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
