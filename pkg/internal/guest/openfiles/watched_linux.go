package openfiles

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// kernelMinorBits is the width of the minor number in the kernel's own device numbers.
const kernelMinorBits = 20

// IsWatched reports whether any other process has an inotify watch or a fanotify mark on a
// file of the device. Like Scan, it waits for a process that is in execve.
func IsWatched(device uint64) bool {
	self := os.Getpid()
	for _, pid := range processes() {
		if pid == self {
			continue
		}
		thread, fds := descriptorsOf(pid)
		for _, fd := range fds {
			if isNotifier(thread, fd) && watchesDevice(thread, fd, device) {
				return true
			}
		}
	}
	return false
}

func isNotifier(thread, fd int) bool {
	var buffer [32]byte
	n, err := unix.Readlink(descriptorPath(thread, fd), buffer[:])
	if err != nil {
		return false
	}
	target := string(buffer[:n])
	return target == "anon_inode:inotify" || target == "anon_inode:[fanotify]"
}

func watchesDevice(thread, fd int, device uint64) bool {
	major, minor := unix.Major(device), unix.Minor(device)
	marks := readText(procPath(thread, "fdinfo/"+strconv.Itoa(fd)))
	if strings.Contains(marks, fmt.Sprintf(" sdev:%x ", major<<kernelMinorBits|minor)) {
		return true
	}
	// A mark on a mount names the mount and not its device.
	const mountMark = "fanotify mnt_id:"
	if !strings.Contains(marks, mountMark) {
		return false
	}
	for line := range strings.Lines(readText(procPath(thread, "mountinfo"))) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[2] != fmt.Sprintf("%d:%d", major, minor) {
			continue
		}
		id, err := strconv.Atoi(fields[0])
		if err == nil && strings.Contains(marks, fmt.Sprintf("%s%x ", mountMark, id)) {
			return true
		}
	}
	return false
}
