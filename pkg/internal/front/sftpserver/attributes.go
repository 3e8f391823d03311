package sftpserver

import (
	"io/fs"
	"syscall"
	"time"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// permissionBits are the bits of a mode that are not its type.
const permissionBits = 0o7777

// fileInfo is a guest's file as RequestServer wants it.
type fileInfo struct {
	name       string
	attributes wire.FileAttributes
}

func (f fileInfo) Name() string       { return f.name }
func (f fileInfo) Size() int64        { return f.attributes.Size }
func (f fileInfo) Mode() fs.FileMode  { return (&sftp.FileStat{Mode: f.attributes.Mode}).FileMode() }
func (f fileInfo) ModTime() time.Time { return time.Unix(f.attributes.Modified, 0) }
func (f fileInfo) IsDir() bool        { return f.Mode().IsDir() }

// Sys returns the only type from which RequestServer takes the number of links.
func (f fileInfo) Sys() any {
	stat := &syscall.Stat_t{Uid: f.attributes.Owner.UID, Gid: f.attributes.Owner.GID}
	setLinks(&stat.Nlink, f.attributes.Links)
	return stat
}

// setLinks sets a field whose type differs between hosts.
func setLinks[Count uint16 | uint32 | uint64](field *Count, links uint64) {
	*field = Count(min(links, uint64(^Count(0))))
}

// ListAt makes a file a list of itself, which is how RequestServer takes the answer to a stat.
func (f fileInfo) ListAt(page []fs.FileInfo, _ int64) (int, error) {
	return copy(page, []fs.FileInfo{f}), nil
}

// changesOf returns the attributes that came with a request.
func changesOf(r *sftp.Request) (changes wire.AttributeChanges, err error) {
	has := r.AttrFlags()
	given := r.Attributes()
	if given == nil {
		return changes, sftp.ErrSSHFxBadMessage
	}
	if has.Size {
		changes.Size = new(int64(given.Size))
	}
	if has.UidGid {
		changes.Owner = &wire.FileOwner{UID: given.UID, GID: given.GID}
	}
	if has.Permissions {
		changes.Mode = new(given.Mode & permissionBits)
	}
	if has.Acmodtime {
		changes.Times = &wire.FileTimes{Accessed: int64(given.Atime), Modified: int64(given.Mtime)}
	}
	return changes, nil
}
