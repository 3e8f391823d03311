package openfiles

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Access says what a file is open for.
type Access uint8

// The bits of an Access.
const (
	Reading Access = 1 << iota
	Writing
)

// Scan returns the regular files of a device that any process, the caller too, has open,
// has mapped or is running, by inode number.
//
// It waits for a process that is in execve or is changing its mappings, and that process
// may be waiting for FUSE.
func Scan(device uint64) map[uint64]Access {
	found := map[uint64]Access{}
	for _, pid := range processes() {
		// Descriptors come first, so a file that is mapped and then closed is not missed.
		thread, fds := descriptorsOf(pid)
		for _, fd := range fds {
			file, isRegular := identify(descriptorPath(thread, fd))
			if !isRegular || file.device != device {
				continue
			}
			if access := descriptorAccess(thread, fd); access != 0 {
				found[file.inode] |= access
			}
		}
		addMappings(found, readText(procPath(thread, "maps")), device)
	}
	return found
}

// AccessOf returns what the descriptors of a thread's process allow on one file.
func AccessOf(thread int, device, inode uint64) Access {
	var access Access
	for _, fd := range (fileID{device, inode}).descriptorsIn(thread) {
		access |= descriptorAccess(thread, fd)
	}
	return access
}

// descriptorAccess reads the mode of the descriptor's link. It is 0 for O_PATH.
func descriptorAccess(thread, fd int) Access {
	var link unix.Stat_t
	if err := unix.Lstat(descriptorPath(thread, fd), &link); err != nil {
		return 0
	}
	var access Access
	if link.Mode&unix.S_IRUSR != 0 {
		access |= Reading
	}
	if link.Mode&unix.S_IWUSR != 0 {
		access |= Writing
	}
	return access
}

// addMappings adds a device's files from the text of /proc/PID/maps, whose lines are
// "addresses permissions offset major:minor inode path". A running program is among them.
func addMappings(found map[uint64]Access, maps string, device uint64) {
	column := fmt.Sprintf(" %02x:%02x ", unix.Major(device), unix.Minor(device))
	for line := range strings.Lines(maps) {
		before, after, isFound := strings.Cut(line, column)
		if !isFound || strings.Count(before, " ") != 2 {
			continue
		}
		number, _, _ := strings.Cut(after, " ")
		inode, err := strconv.ParseUint(number, 10, 64)
		if err != nil {
			continue
		}
		found[inode] |= Reading
		// Only what is written to a shared mapping reaches the file.
		if strings.Contains(before, "w") && strings.Contains(before, "s") {
			found[inode] |= Writing
		}
	}
}
