// Package splice joins two byte streams the way a wire would: the end of one
// direction leaves the other open, and a failure is not passed on as an end.
package splice

import (
	"io"
	"sync"
)

const bufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Join copies both ways until both have ended. The caller closes the streams.
func Join(a, b io.ReadWriteCloser) {
	var other sync.WaitGroup
	other.Go(func() { Copy(a, b) })
	Copy(b, a)
	other.Wait()
}

// Copy copies one way, and then tells dst whether src ended or failed. If a write to dst
// fails it leaves dst open, so that what dst has already sent can still be read.
func Copy(dst io.WriteCloser, src io.Reader) {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		n, err := src.Read(buffer[:])
		if n > 0 {
			if _, err := dst.Write(buffer[:n]); err != nil {
				return
			}
		}
		switch {
		case err == io.EOF:
			CloseWrite(dst)
			return
		case err != nil:
			Abort(dst)
			return
		}
	}
}

// CloseWrite tells a stream's peer that nothing more will be written, if the stream can.
func CloseWrite(stream io.Closer) {
	if half, ok := stream.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// Abort closes a stream so that its peer sees a failure, where it can.
func Abort(stream io.Closer) {
	if socket, ok := stream.(interface{ SetLinger(seconds int) error }); ok {
		_ = socket.SetLinger(0)
	}
	_ = stream.Close()
}
