package debian

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func walkFile(ctx context.Context, deb, label string, visit Visitor) error {
	file, err := os.Open(deb)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := dataMember(file)
	if err != nil {
		return err
	}
	step := progress.Begin(ctx, label, data.Size())
	defer step.End()
	return walk(ctx, io.TeeReader(data, step), visit)
}

// dataMember finds the files of a .deb, which is an ar archive of a version, a
// tar of control files and a tar of data.
func dataMember(deb io.ReaderAt) (*io.SectionReader, error) {
	const magic = "!<arch>\n"
	var header [60]byte
	if _, err := deb.ReadAt(header[:len(magic)], 0); err != nil || string(header[:len(magic)]) != magic {
		return nil, errdefs.New(api.CodeCorrupt, "it is not a Debian package")
	}
	for offset := int64(len(magic)); ; {
		_, readErr := deb.ReadAt(header[:], offset)
		size, err := strconv.ParseInt(strings.TrimSpace(string(header[48:58])), 10, 64)
		if readErr != nil || err != nil || size < 0 {
			return nil, errdefs.New(api.CodeCorrupt, "the package has no data")
		}
		offset += int64(len(header))
		if strings.HasPrefix(string(header[:16]), "data.tar") {
			return io.NewSectionReader(deb, offset, size), nil
		}
		offset += size + size%2
	}
}

func walk(ctx context.Context, data io.Reader, visit Visitor) error {
	stream, err := decompress.Stream(ctx, data)
	if err != nil {
		return err
	}
	defer stream.Close()
	for files := tar.NewReader(stream); ctx.Err() == nil; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			// The decompressor's own checksum comes last.
			_, err = io.Copy(io.Discard, stream)
			return err
		}
		if err != nil && ctx.Err() == nil {
			return errdefs.New(api.CodeCorrupt, "the package is damaged: %w", err)
		}
		if err != nil {
			break
		}
		header.Name = path.Clean("/" + header.Name)[1:]
		if err := visit(header, files); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
