package config

import "golang.org/x/sys/unix"

// HostMemoryMB returns the host's physical memory, or 0 when it will not say.
func HostMemoryMB() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	return int(info.Totalram * uint64(info.Unit) >> 20)
}
