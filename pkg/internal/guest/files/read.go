package files

import (
	"bytes"
	"context"
	"io"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Read returns a piece of a file.
func (u User) Read(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
	path := u.clean(request.Path)
	file, info, err := openRegular(path)
	if err != nil {
		return wire.FileContent{}, explain(err)
	}
	defer file.Close()
	source := newSource(ctx, file, info, new(bytes.Buffer))

	offset := request.Offset
	if offset < 0 {
		if err := source.measure(); err != nil {
			return wire.FileContent{}, explain(err)
		}
		offset = max(source.size+offset, 0)
	}
	if request.SkipLines > 0 {
		offset, err = source.skipLines(offset, request.SkipLines)
		if err != nil {
			return wire.FileContent{}, explain(err)
		}
	}

	limit := min(max(request.Limit, 0), wire.MaxRead)
	// One byte more tells whether the file goes on.
	data, err := io.ReadAll(io.LimitReader(source.from(offset), int64(limit)+1))
	if err != nil {
		return wire.FileContent{}, explain(err)
	}
	content := wire.FileContent{
		Path:           path,
		Size:           source.size,
		Offset:         offset,
		Data:           data[:min(len(data), limit)],
		More:           len(data) > limit,
		Encoding:       source.encoding,
		KnowsEncodings: true,
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		content.Inode = stat.Ino
	}
	if !source.measured && !content.More && len(data) > 0 {
		content.Size = offset + int64(len(data))
	}
	return content, nil
}

// skipLines returns the offset that lies count lines after offset, or the file's end.
func (s source) skipLines(offset int64, count int) (int64, error) {
	pieces := s.pieces(offset, make([]byte, pieceSize))
	for count > 0 && pieces.Scan() {
		offset += int64(len(pieces.Bytes()))
		if s.endsLine(pieces.Bytes()) {
			count--
		}
	}
	return offset, pieces.Err()
}
