package debian

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"pault.ag/go/debian/deb"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func visitPackage(ctx context.Context, name, label string, visit Visitor) error {
	file, err := os.Open(name)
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
	return visitData(ctx, io.TeeReader(data, step), visit)
}

// dataMember finds the files of a .deb, which is an ar archive of a version, a
// tar of control files and a tar of data. deb.Load would open that tar too, but
// without a way to report progress or to cancel.
func dataMember(file io.ReaderAt) (*io.SectionReader, error) {
	members, err := deb.LoadAr(file)
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "it is not a Debian package")
	}
	for {
		member, err := members.Next()
		// The library accepts a negative size, and would then return the same member for ever.
		if err != nil || member.Size < 0 {
			return nil, errdefs.New(api.CodeCorrupt, "the package has no data")
		}
		if strings.HasPrefix(member.Name, "data.tar") {
			return member.Data, nil
		}
	}
}

// visitData calls visit for each file in a package's compressed tar.
func visitData(ctx context.Context, data io.Reader, visit Visitor) error {
	stream, err := decompress.Stream(ctx, data)
	if err != nil {
		return err
	}
	defer stream.Close()
	files := tar.NewReader(stream)
	for ctx.Err() == nil {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			// Read on to the end, where the decompressor verifies its checksum.
			_, err = io.Copy(io.Discard, stream)
			return err
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return errdefs.New(api.CodeCorrupt, "the package is damaged: %w", err)
		}
		header.Name = path.Clean("/" + header.Name)[1:]
		if err := visit(header, files); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
