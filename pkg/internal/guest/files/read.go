package files

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

// Read returns a piece of a file. It does not rely on the file's size, which is
// 0 for those in /proc.
func (u User) Read(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
	content := wire.FileContent{Path: u.clean(request.Path), Offset: request.Offset}
	file, info, err := openRegular(content.Path)
	if err != nil {
		return content, explain(err)
	}
	defer file.Close()
	if content.Size = info.Size(); content.Offset < 0 {
		content.Offset = max(content.Size+content.Offset, 0)
	}
	if content.Offset > 0 {
		if _, err := file.Seek(content.Offset, io.SeekStart); err != nil {
			return content, explain(err)
		}
	}
	reader := bufio.NewReaderSize(file, 32<<10)
	for lines := request.SkipLines; lines > 0 && ctx.Err() == nil; {
		piece, err := reader.ReadSlice('\n')
		content.Offset += int64(len(piece))
		if err == nil {
			lines--
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			break
		}
	}
	limit := min(max(request.Limit, 0), wire.MaxRead)
	data, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	content.Data, content.More = data[:min(len(data), limit)], len(data) > limit
	return content, explain(err)
}
