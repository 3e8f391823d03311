package oci

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/applelz4"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A Tart disk has tens of gigabytes. Keeping all its chunks until the end would nearly
// double the room that a pull takes, so each is deleted once it is decoded. What a later
// pull carries on from is the unfinished disk itself. It needs no record of its progress,
// since the manifest has the digest of each part.

const (
	unfinishedDisk = "disk"
	// chunksAtOnce bounds the memory too: each chunk may take twice applelz4.MaxBlock.
	chunksAtOnce = 4
)

// assembleDisk puts the disk of a Tart image together, and gives it the name path once
// it is whole.
func (image *Image) assembleDisk(ctx context.Context, path string) error {
	folder := cache.Folder{
		Root: cmp.Or(image.ResumeIn, filepath.Dir(path)),
		// With this prefix, `mirage image prune` deletes the folder.
		Name: layerFolderPrefix + "disk-" + image.Digest[len(image.Digest)-32:],
	}
	assemble := func() error {
		if err := image.fillDisk(ctx, folder.Path(unfinishedDisk)); err != nil {
			return err
		}
		return hostfs.Share(folder.Path(unfinishedDisk), path)
	}
	// Fill is used only for its lock, which keeps two pulls off one unfinished disk.
	neverReady := func() bool { return false }
	return folder.Fill(ctx, neverReady, func() error {
		err := assemble()
		// Another try cannot finish the disk of an image that is damaged.
		canResume := err != nil && image.ResumeIn != "" && !errdefs.Is(err, api.CodeCorrupt)
		if !canResume {
			_ = os.RemoveAll(folder.Path("."))
		}
		return err
	})
}

func (image *Image) fillDisk(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(image.tart.diskSize); err != nil {
		return err
	}
	var compressed int64
	for _, chunk := range image.tart.chunks {
		compressed += chunk.Size
	}
	if err := checkRoom(file, compressed); err != nil {
		return err
	}
	written, err := writtenRanges(file)
	if err != nil {
		return err
	}

	step := progress.Begin(ctx, "Pulling "+image.name, compressed)
	defer step.End()
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(chunksAtOnce)
	for _, chunk := range image.tart.chunks {
		workers.Go(func() (err error) {
			defer panics.Recover(&err)
			if chunk.overlaps(written) {
				return image.finishChunk(ctx, file, chunk, step)
			}
			return image.writeChunk(ctx, file, chunk, step)
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return file.Sync()
}

// checkRoom refuses a pull that is sure to fill the host's disk. The data takes at least
// what it does when it is compressed.
func checkRoom(file *os.File, compressed int64) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	free, err := hostfs.Free(file.Name())
	if err != nil {
		return err
	}
	if needed := compressed - hostfs.Allocated(info); needed > free {
		return errdefs.New(api.CodeNoSpace,
			"its disk needs at least %s more, and %s is free",
			vm.FormatBytes(needed), vm.FormatBytes(free)).
			WithHint("See what takes the space with `mirage df` (host_usage), " +
				"or set MIRAGE_HOME to a folder on a larger disk.")
	}
	return nil
}

// writtenRanges returns the parts of the disk that an earlier pull has written.
func writtenRanges(file *os.File) ([]hostfs.Extent, error) {
	var written []hostfs.Extent
	for extent, err := range hostfs.Extents(file) {
		if err != nil {
			return nil, err
		}
		written = append(written, extent)
	}
	return written, nil
}

func (c tartChunk) overlaps(extents []hostfs.Extent) bool {
	for _, offset := range c.offsets {
		for _, extent := range extents {
			if extent.Offset < offset+c.size && offset < extent.Offset+extent.Length {
				return true
			}
		}
	}
	return false
}

// finishChunk is writeChunk for a chunk that an earlier pull has begun, or finished.
func (image *Image) finishChunk(
	ctx context.Context, file *os.File, chunk tartChunk, step *progress.Step,
) error {
	err := chunk.verifyOnDisk(ctx, file)
	if err == nil {
		step.Add(chunk.Size)
		return nil
	}
	if !errdefs.Is(err, api.CodeCorrupt) {
		return err
	}
	if err := image.writeChunk(ctx, file, chunk, step); err != nil {
		return err
	}
	// Check again: writeChunk skips zeros, so damaged bytes in their place would remain.
	return chunk.verifyOnDisk(ctx, file)
}

// verifyOnDisk checks what the disk holds in each of the chunk's places.
func (c tartChunk) verifyOnDisk(ctx context.Context, file *os.File) error {
	for _, offset := range c.offsets {
		content := verify(cancellable(ctx, io.NewSectionReader(file, offset, c.size)), c.contentDigest)
		if _, err := bufio.NewReaderSize(content, bufferSize).WriteTo(io.Discard); err != nil {
			return err
		}
	}
	return nil
}

func (image *Image) writeChunk(
	ctx context.Context, file *os.File, chunk tartChunk, step *progress.Step,
) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := image.blobs.consumeLayer(ctx, chunk.layer, step.Add, func(blob io.Reader) error {
		return chunk.decodeInto(ctx, file, blob)
	})
	if err != nil {
		return fmt.Errorf("the chunk at byte %d of its disk: %w", chunk.offsets[0], err)
	}
	return nil
}

// decodeInto writes the chunk to each of its places, and checks it before and after decoding.
func (c tartChunk) decodeInto(ctx context.Context, file *os.File, blob io.Reader) error {
	encoded := bufio.NewReaderSize(verify(io.LimitReader(blob, c.Size), c.Digest), bufferSize)
	decoded := verify(cancellable(ctx, applelz4.NewReader(encoded)), c.contentDigest)
	piece := make([]byte, bufferSize)
	for done := int64(0); done < c.size; done += int64(len(piece)) {
		piece = piece[:min(bufferSize, c.size-done)]
		if _, err := io.ReadFull(decoded, piece); err != nil {
			return classifyDecodeError(err)
		}
		for _, offset := range c.offsets {
			if err := hostfs.WriteSparse(file, piece, offset+done); err != nil {
				return err
			}
		}
	}
	// Each digest is checked at the end of its stream.
	_, err := io.ReadFull(decoded, piece[:1])
	if err == nil {
		return errDamaged("it decodes to more than the %d bytes that it states", c.size)
	}
	if !errors.Is(err, io.EOF) {
		return classifyDecodeError(err)
	}
	return drain(encoded)
}
