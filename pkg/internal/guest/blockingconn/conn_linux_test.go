package blockingconn

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// accepted returns a connection as macOS accepts it, which is non-blocking, and the host's end.
func accepted(t *testing.T) (guest *Conn, fd int, host *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	guest, err = New(fds[0], &net.UnixAddr{}, &net.UnixAddr{})
	must(t, err)
	host = os.NewFile(uintptr(fds[1]), "host")
	t.Cleanup(func() { _, _ = guest.Close(), host.Close() })
	return guest, fds[0], host
}

// macVsock models a write to vsock on macOS, for data that is smaller than the window.
type macVsock struct {
	fd int
	// full gets the thread of each write that finds no room at the host.
	full chan int
}

func (v macVsock) write(p []byte) (int, error) {
	room := []unix.PollFd{{Fd: int32(v.fd), Events: unix.POLLOUT}}
	if ready, _ := unix.Poll(room, 0); ready > 0 {
		return unix.Write(v.fd, p)
	}
	v.full <- unix.Gettid()
	flags, err := unix.FcntlInt(uintptr(v.fd), unix.F_GETFL, 0)
	if err != nil {
		return 0, err
	}
	if flags&unix.O_NONBLOCK != 0 {
		return len(p), nil // dropped
	}
	if _, err := unix.Poll(room, -1); err == unix.EINTR { //nolint:errorlint // it is not wrapped
		return len(p), nil // dropped
	}
	return unix.Write(v.fd, p)
}

func TestNothingIsLostWhileTheHostHasNoRoom(t *testing.T) {
	const piece, pieces = 4 << 10, 256
	guest, fd, host := accepted(t)
	model := macVsock{fd: fd, full: make(chan int, pieces)}
	guest.write = model.write
	sent := make([]byte, piece*pieces)
	_, _ = rand.Read(sent)
	go func() {
		defer guest.Close()
		for rest := sent; len(rest) > 0; rest = rest[piece:] {
			if _, err := guest.Write(rest[:piece]); err != nil {
				t.Error(err)
				return
			}
		}
	}()

	// Commands end while the writer waits.
	thread := <-model.full
	for range 20 {
		must(t, unix.Tgkill(os.Getpid(), thread, unix.SIGCHLD))
		time.Sleep(time.Millisecond)
	}
	received, err := io.ReadAll(host)
	must(t, err)
	if !bytes.Equal(received, sent) {
		t.Errorf("%d of %d bytes arrived", len(received), len(sent))
	}
}

func TestCloseEndsTheCallsThatWait(t *testing.T) {
	guest, _, host := accepted(t)
	ended := make(chan error)
	go func() {
		_, err := io.CopyN(io.Discard, guest, 2)
		ended <- err
	}()
	go func() {
		_, err := guest.Write(make([]byte, 16<<20))
		ended <- err
	}()
	// One byte each way sets both calls going, and satisfies neither.
	_, err := host.Write([]byte{0})
	must(t, err)
	_, err = host.Read([]byte{0})
	must(t, err)

	must(t, guest.Close())
	for range 2 {
		select {
		case err := <-ended:
			if err == nil {
				t.Error("a call that was cut off succeeded")
			}
		case <-time.After(30 * time.Second):
			t.Fatal("a call still waits")
		}
	}
}
