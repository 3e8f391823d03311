package folderwatch

import "golang.org/x/sys/unix"

// File system types that package unix does not name.
const (
	zfsMagic   = 0x2fc12fc1
	jfsMagic   = 0x3153464a
	ntfs3Magic = 0x7366746e
)

// isLocal says whether every change to the file system of fd passes through this kernel.
// inotify accepts a folder on NFS, CIFS, 9p, Ceph or FUSE too, but misses what another machine does.
// Polling is slower but never stale, so an unknown file system counts as one of those.
func isLocal(fd int) bool {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.NILFS_SUPER_MAGIC, unix.REISERFS_SUPER_MAGIC, zfsMagic, jfsMagic,
		unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC,
		unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, ntfs3Magic,
		unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1, unix.ISOFS_SUPER_MAGIC:
		return true
	}
	return false
}
