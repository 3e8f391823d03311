package archive

import "golang.org/x/sys/unix"

// bypassCache changes nothing on a file system that has no direct reads.
func (c *content) bypassCache() {
	_, err := unix.FcntlInt(uintptr(c.fd), unix.F_SETFL, unix.O_NONBLOCK|unix.O_DIRECT)
	c.uncached = err == nil
}

func (c *content) useCache() {
	// If this fails, the next read reports it.
	_, _ = unix.FcntlInt(uintptr(c.fd), unix.F_SETFL, unix.O_NONBLOCK)
	c.uncached = false
}
