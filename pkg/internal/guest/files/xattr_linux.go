package files

import "golang.org/x/sys/unix"

// hidesAttributes reports whether a file may have attributes that readAttributes
// misses. A mount shows only the user.* ones, and not the host's ACL or security label.
func hidesAttributes(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && system.Type == unix.FUSE_SUPER_MAGIC
}
