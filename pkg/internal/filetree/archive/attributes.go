package archive

import (
	"strings"

	"golang.org/x/sys/unix"
)

// aclAttribute holds a file's ACL on Linux, and with it the bits of its mode.
const aclAttribute = "system.posix_acl_access"

// isInherited reports whether a new content keeps an attribute of the old. Those that vouch for
// the old content do not pass on, such as its capabilities and the marks of package guestmark.
func isInherited(attribute string) bool {
	if strings.HasPrefix(attribute, "user.") {
		return !strings.HasPrefix(attribute, "user.mirage.")
	}
	return attribute == aclAttribute || attribute == "security.selinux"
}

// inheritAttributes gives the file fd the ACL and the extended attributes of the one at path.
// Only an ACL that cannot be kept is an error, since its loss would let others in.
func inheritAttributes(fd int, path string) error {
	const maxAttributeSize = 64 << 10
	// The new file has got the folder's default ACL, which the old one may not have.
	_ = unix.Fremovexattr(fd, aclAttribute)
	if size, err := unix.Llistxattr(path, nil); err != nil || size == 0 {
		return nil //nolint:nilerr // The file system has no attributes.
	}
	buffer := make([]byte, maxAttributeSize)
	size, err := unix.Llistxattr(path, buffer)
	if err != nil {
		return err
	}
	for attribute := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if !isInherited(attribute) {
			continue
		}
		if err := copyAttribute(fd, path, attribute, buffer); err != nil && attribute == aclAttribute {
			return err
		}
	}
	return nil
}

func copyAttribute(fd int, path, attribute string, buffer []byte) error {
	size, err := unix.Lgetxattr(path, attribute, buffer)
	if err != nil {
		return err
	}
	return unix.Fsetxattr(fd, attribute, buffer[:size], 0)
}

// Inherit gives the new file fd what a copy keeps of the file that it replaces, if that is
// still at path: its owner as far as that is allowed, its ACL and its extended attributes.
func Inherit(fd int, path string) error {
	var old unix.Stat_t
	if unix.Lstat(path, &old) != nil {
		return nil //nolint:nilerr // There is nothing to keep.
	}
	chown := func(uid, gid int) error { return unix.Fchown(fd, uid, gid) }
	if err := inheritOwner(&old, chown); err != nil {
		return err
	}
	return inheritAttributes(fd, path)
}
