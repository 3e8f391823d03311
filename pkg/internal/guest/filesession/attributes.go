package filesession

import (
	"cmp"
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

// target is an open file, or if it has a name, the file of that name.
type target struct {
	name string
	fd   int
}

func (t target) truncate(size int64) error {
	if t.name != "" {
		return unix.Truncate(t.name, size)
	}
	return unix.Ftruncate(t.fd, size)
}

func (t target) chown(owner wire.FileOwner) error {
	if t.name != "" {
		return unix.Chown(t.name, int(owner.UID), int(owner.GID))
	}
	return unix.Fchown(t.fd, int(owner.UID), int(owner.GID))
}

func (t target) chmod(mode uint32) error {
	if t.name != "" {
		return unix.Chmod(t.name, mode)
	}
	return unix.Fchmod(t.fd, mode)
}

func (t target) setTimes(times wire.FileTimes) error {
	if t.name != "" {
		return unix.UtimesNano(t.name, []unix.Timespec{{Sec: times.Accessed}, {Sec: times.Modified}})
	}
	return unix.Futimes(t.fd, []unix.Timeval{{Sec: times.Accessed}, {Sec: times.Modified}})
}

// change makes all the changes that it can, and returns the first error. So a client that may
// not give a file away still gets its mode and times. The order matters: a new size sets the
// time, and a new owner clears the setuid bit.
func (t target) change(changes wire.AttributeChanges) error {
	var errs [4]error
	if changes.Size != nil {
		errs[0] = t.truncate(*changes.Size)
	}
	if changes.Owner != nil {
		errs[1] = t.chown(*changes.Owner)
	}
	if changes.Mode != nil {
		errs[2] = t.chmod(*changes.Mode)
	}
	if changes.Times != nil {
		errs[3] = t.setTimes(*changes.Times)
	}
	return cmp.Or(errs[:]...)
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
