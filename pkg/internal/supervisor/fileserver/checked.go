package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// checkEdit judges a Write or a SetSize by the content that it would leave. It is for
// the few small files, such as .git/config, whose content decides whether they are
// harmless.
func (s *Server) checkEdit(h *handle, request remotefs.Request) error {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return err
	}
	offset := request.Offset
	if request.Op == remotefs.Write && request.Flags&remotefs.Append != 0 {
		offset = stat.Size
	}
	if offset < 0 || max(stat.Size, offset) > protect.MaxCheckedSize-int64(len(request.Data)) {
		return unix.EFBIG
	}
	before := make([]byte, stat.Size)
	if _, err := unix.Pread(h.fd, before, 0); err != nil {
		return err
	}

	end := int(offset)
	if request.Op == remotefs.Write {
		end = max(len(before), end+len(request.Data))
	}
	after := make([]byte, end)
	copy(after, before)
	copy(after[offset:], request.Data)
	return s.guard.CheckWrite(s.hostPath(h.path), before, after)
}
