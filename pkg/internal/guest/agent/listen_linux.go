package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// devicePatience is how long a transport that the host asks for may take to appear.
const devicePatience = 30 * time.Second

// ListenAndServe waits for the guest's line to the host, and serves it until it
// fails. A host with a control port picks the transport there.
func (s *Server) ListenAndServe() error {
	for pause := time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		if control, err := openPort(wire.ControlPort); err == nil {
			return s.ServeControl(control, Transports{
				Serial: sync.OnceValues(func() (wire.Port, error) { return patiently(func() (*port, error) { return openPort(wire.DataPort) }) }),
				Vsock:  sync.OnceValue(s.startVsock),
			})
		}
		if cid, err := vsock.ContextID(); err == nil && cid == wire.PrivateCID {
			listener, err := listenVsock()
			if err != nil {
				return err
			}
			return s.Serve(listener, hostIs(Owner))
		}
		time.Sleep(pause)
	}
}

func patiently[T any](open func() (T, error)) (T, error) {
	for deadline := time.Now().Add(devicePatience); ; time.Sleep(2 * time.Millisecond) {
		if device, err := open(); err == nil || time.Now().After(deadline) {
			return device, err
		}
	}
}

func (s *Server) startVsock() error {
	listener, err := patiently(listenVsock)
	if err == nil {
		go func() { logError("serving vsock", s.Serve(listener, hostIs(AnyHostUser))) }()
	}
	return err
}

// listenVsock listens on any address, since each fork gets a new one.
func listenVsock() (*vsock.Listener, error) {
	return vsock.ListenContextID(unix.VMADDR_CID_ANY, wire.VsockPort, nil)
}

// hostIs turns away the guest's own processes and its nested guests. What the host
// is cannot be read from a connection, whose local address is the listener's.
func hostIs(host Peer) func(net.Conn) Peer {
	return func(conn net.Conn) Peer {
		if remote, ok := conn.RemoteAddr().(*vsock.Addr); ok && remote.ContextID == vsock.Host {
			return host
		}
		return Stranger
	}
}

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
		if label, _ := os.ReadFile(ports + entry.Name() + "/name"); strings.TrimSpace(string(label)) != name {
			continue
		}
		file, err := os.OpenFile("/dev/"+entry.Name(), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		raw, err := file.SyscallConn()
		return &port{file, raw}, err
	}
	return nil, fmt.Errorf("no serial port is named %s", name)
}

// Read waits for the host. The driver reads as empty whenever the host's end is
// not connected, as it briefly is at a boot or a restore.
func (p *port) Read(buffer []byte) (n int, err error) {
	pollErr := p.raw.Read(func(fd uintptr) bool {
		for n, err = unix.Read(int(fd), buffer); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), buffer)
		}
		return n > 0 || err != nil && !errors.Is(err, unix.EAGAIN)
	})
	if pollErr != nil {
		return 0, pollErr
	}
	return max(n, 0), err
}
