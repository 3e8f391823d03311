package fake

import (
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// plugInCard makes eth0, a TAP device whose frames go over the machine's cable.
func plugInCard() error {
	cable, err := net.FileConn(os.NewFile(fdFrames, "frames"))
	if err != nil {
		return err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("eth0")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	card := os.NewFile(uintptr(fd), "eth0")
	go copyFrames(card, cable)
	go copyFrames(cable, card)
	return nil
}

// copyFrames drops a frame that cannot be delivered, as a network does.
func copyFrames(to io.Writer, from io.Reader) {
	frame := make([]byte, 1<<16)
	for {
		n, err := from.Read(frame)
		if err != nil {
			return
		}
		_, _ = to.Write(frame[:n])
	}
}
