// Package bounded collects the output of a guest or of another program, which
// may have no end.
package bounded

import (
	"bytes"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Buffer refuses a write that would take it past Limit bytes.
type Buffer struct {
	Limit int
	data  []byte
}

func (b *Buffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.Limit {
		return 0, errdefs.New(api.CodeLimitExceeded, "the output is longer than %d bytes", b.Limit)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// Bytes returns what has been written.
func (b *Buffer) Bytes() []byte { return b.data }

// Text returns what has been written, without the white space around it.
func (b *Buffer) Text() string { return string(bytes.TrimSpace(b.data)) }
