package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// port is a virtio-serial port.
type port struct {
	*os.File
	raw syscall.RawConn
}

// openPort finds a port by its name, without udev's links.
func openPort(name string) (*port, error) {
	const ports = "/sys/class/virtio-ports/"
	entries, err := os.ReadDir(ports)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		label, _ := os.ReadFile(ports + entry.Name() + "/name")
		if strings.TrimSpace(string(label)) != name {
			continue
		}
		file, err := os.OpenFile("/dev/"+entry.Name(), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		raw, err := file.SyscallConn()
		return &port{File: file, raw: raw}, err
	}
	return nil, fmt.Errorf("no serial port is named %s", name)
}

// Read waits for the host. The driver reads as empty whenever the host's end is
// not connected, as it briefly is at a boot or a restore.
func (p *port) Read(buffer []byte) (n int, err error) {
	pollErr := p.raw.Read(func(fd uintptr) (done bool) {
		n, err = unix.Read(int(fd), buffer)
		for errors.Is(err, unix.EINTR) {
			n, err = unix.Read(int(fd), buffer)
		}
		failed := err != nil && !errors.Is(err, unix.EAGAIN)
		return n > 0 || failed
	})
	if pollErr != nil {
		return 0, pollErr
	}
	return max(n, 0), err
}
