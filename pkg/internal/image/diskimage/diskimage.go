// Package diskimage takes in disks and ISOs that others made. Such a file is not
// trusted, and no hypervisor ever parses it: a disk becomes a plain raw file, and
// one that refers to other files of the host is refused.
package diskimage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// maxISO is more than a Blu-ray disc holds.
const maxISO = 128 << 30

// Disk describes an imported disk.
type Disk struct {
	Size int64
	// EFI says that it has an EFI system partition to boot from.
	EFI bool
}

// Import writes the disk in src to the new sparse raw file dst. src is raw or
// qcow2, as it is or compressed with xz, gzip or zstd. A disk of more than limit
// bytes is refused.
func Import(ctx context.Context, src, dst string, limit int64) (disk Disk, err error) {
	err = convert(ctx, src, dst, limit, func(out *os.File, in source) (err error) {
		if err := in.toRaw(ctx, out); err != nil {
			return err
		}
		disk, err = inspect(out)
		return err
	})
	return disk, err
}

// ImportISO copies the CD or DVD image src to the new file dst, so that later
// changes to src harm no VM.
func ImportISO(ctx context.Context, src, dst string) error {
	return convert(ctx, src, dst, maxISO, func(out *os.File, in source) error {
		if err := checkISO(in); err != nil {
			return err
		}
		return in.copy(ctx, out)
	})
}

// source is a file that is being imported.
type source struct {
	*os.File
	// label names it in progress reports.
	label string
	size  int64
	// limit bounds what is made from it.
	limit int64
}

func openSource(path string) (source, error) {
	// Opening a pipe would wait for a writer.
	info, err := os.Stat(path)
	if err != nil {
		return source{}, err
	}
	if !info.Mode().IsRegular() {
		return source{}, errdefs.New(api.CodeInvalidArgument, "%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return source{}, err
	}
	return source{File: file, label: filepath.Base(path), size: info.Size()}, nil
}

// convert opens both files, and removes dst again if write fails.
func convert(
	ctx context.Context, src, dst string, limit int64, write func(out *os.File, in source) error,
) error {
	in, err := openSource(src)
	if err != nil {
		return err
	}
	defer in.Close()
	in.limit = limit
	out, err := os.OpenFile(dst, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	writeErr := write(out, in)
	if err := errors.Join(writeErr, out.Close()); err != nil {
		_ = os.Remove(dst)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("%s: %w", src, err)
	}
	return nil
}

func (s source) toRaw(ctx context.Context, out *os.File) error {
	head := readPadded(s, 0, sectorSize)
	switch {
	case decompress.Compressed(head):
		return s.decompress(ctx, out)
	case bytes.HasPrefix(head, []byte(qcow2Magic)):
		return s.convertQcow2(ctx, out)
	}
	// Refuse what is no disk before copying it.
	if _, err := inspect(s.File); err != nil {
		return err
	}
	return s.copy(ctx, out)
}

func (s source) decompress(ctx context.Context, out *os.File) error {
	step := progress.Begin(ctx, "Unpacking "+s.label, s.size)
	defer step.End()
	stream, err := decompress.Stream(ctx, io.TeeReader(s, step))
	if err != nil {
		return err
	}
	defer stream.Close()
	head := make([]byte, len(qcow2Magic))
	n, _ := io.ReadFull(stream, head) // writeStream meets the same error, and reports it.
	content := io.MultiReader(bytes.NewReader(head[:n]), stream)
	if string(head) != qcow2Magic {
		return s.writeStream(ctx, out, content)
	}

	// qcow2 cannot be read as a stream, so it goes into a temporary file first.
	inner, err := hostfs.CreateUnnamed(filepath.Dir(out.Name()))
	if err != nil {
		return err
	}
	defer inner.Close()
	if err := s.writeStream(ctx, inner, content); err != nil {
		return err
	}
	step.End()
	s.File = inner
	return s.convertQcow2(ctx, out)
}

// readPadded returns size bytes, with zeros for those that the file lacks.
func readPadded(file io.ReaderAt, offset int64, size int) []byte {
	data := make([]byte, size)
	_, _ = file.ReadAt(data, offset)
	return data
}

func (s source) checkSize(size int64) error {
	if size > s.limit {
		return errdefs.New(api.CodeLimitExceeded,
			"it needs at least %s, and may have %s", vm.FormatBytes(size), vm.FormatBytes(s.limit)).
			WithHint("If it is a disk, give the VM a larger one with --disk-size (disk_mb).")
	}
	return nil
}
