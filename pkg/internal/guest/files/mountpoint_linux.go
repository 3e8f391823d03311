package files

import "golang.org/x/sys/unix"

// isMountPoint reports whether something is mounted at path. That can be a single file, or a
// folder of the same device. A kernel before Linux 5.8 does not say.
func isMountPoint(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
