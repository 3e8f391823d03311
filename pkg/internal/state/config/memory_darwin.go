package config

import "golang.org/x/sys/unix"

// HostMemoryMB returns the host's physical memory, or 0 when it will not say.
func HostMemoryMB() int {
	size, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 0
	}
	return int(size >> 20)
}
