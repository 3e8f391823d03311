package filesession

import (
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func statAt(folder int, name string, flags int) (wire.FileAttributes, error) {
	var stat unix.Stat_t
	err := retry(func() error { return unix.Fstatat(folder, name, &stat, flags) })
	return attributesOf(&stat), err
}

func statOpen(fd int) (wire.FileAttributes, error) {
	var stat unix.Stat_t
	err := retry(func() error { return unix.Fstat(fd, &stat) })
	return attributesOf(&stat), err
}

//nolint:unconvert // The types differ between systems.
func attributesOf(stat *unix.Stat_t) wire.FileAttributes {
	return wire.FileAttributes{
		Mode:     uint32(stat.Mode),
		Size:     stat.Size,
		Links:    uint64(stat.Nlink),
		Owner:    wire.FileOwner{UID: stat.Uid, GID: stat.Gid},
		Modified: stat.Mtim.Sec,
	}
}

func statFS(name string) (wire.FileSystem, error) {
	var stat unix.Statfs_t
	err := retry(func() error { return unix.Statfs(name, &stat) })
	system := describeFileSystem(&stat)
	system.Blocks = stat.Blocks
	system.FreeBlocks = stat.Bfree
	system.AvailableBlocks = stat.Bavail
	system.Files = stat.Files
	system.FreeFiles = stat.Ffree
	return system, err
}

// changeable is a file by its name or by its descriptor.
type changeable interface {
	truncate(size int64) error
	chown(uid, gid int) error
	chmod(mode uint32) error
	utimes(times []unix.Timeval) error
}

type namedFile string

func (f namedFile) truncate(size int64) error         { return unix.Truncate(string(f), size) }
func (f namedFile) chown(uid, gid int) error          { return unix.Chown(string(f), uid, gid) }
func (f namedFile) chmod(mode uint32) error           { return unix.Chmod(string(f), mode) }
func (f namedFile) utimes(times []unix.Timeval) error { return unix.Utimes(string(f), times) }

type openFile int

func (f openFile) truncate(size int64) error         { return unix.Ftruncate(int(f), size) }
func (f openFile) chown(uid, gid int) error          { return unix.Fchown(int(f), uid, gid) }
func (f openFile) chmod(mode uint32) error           { return unix.Fchmod(int(f), mode) }
func (f openFile) utimes(times []unix.Timeval) error { return unix.Futimes(int(f), times) }

// change makes all the changes that it can, and returns the first error. So a client that may
// not give a file away still gets its mode and times. The order matters: a new size sets the
// time, and a new owner clears the setuid bit.
func change(file changeable, changes wire.AttributeChanges) (first error) {
	try := func(step func() error) {
		if err := retry(step); first == nil {
			first = err
		}
	}
	if size := changes.Size; size != nil {
		try(func() error { return file.truncate(*size) })
	}
	if owner := changes.Owner; owner != nil {
		try(func() error { return file.chown(int(owner.UID), int(owner.GID)) })
	}
	if mode := changes.Mode; mode != nil {
		try(func() error { return file.chmod(*mode) })
	}
	if times := changes.Times; times != nil {
		try(func() error { return file.utimes([]unix.Timeval{{Sec: times.Accessed}, {Sec: times.Modified}}) })
	}
	return first
}

func namesOf(ids []uint32, lookUp func(id string) string) []string {
	names := make([]string, min(len(ids), wire.MaxFilePage))
	for i := range names {
		names[i] = lookUp(strconv.FormatUint(uint64(ids[i]), 10))
	}
	return names
}

func userName(id string) string {
	found, err := user.LookupId(id)
	if err != nil {
		return ""
	}
	return found.Username
}

func groupName(id string) string {
	found, err := user.LookupGroupId(id)
	if err != nil {
		return ""
	}
	return found.Name
}
