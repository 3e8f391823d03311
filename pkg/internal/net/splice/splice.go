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
	other.Go(func() { Pour(a, b) })
	Pour(b, a)
	other.Wait()
}

// Pour copies one way, and then tells dst whether src ended or failed. When dst
// stops listening, what it has already said can still be read.
func Pour(dst io.WriteCloser, src io.Reader) {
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
			End(dst)
			return
		case err != nil:
			Abort(dst)
			return
		}
	}
}

// End says that nothing more will be written.
func End(stream io.Closer) {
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
