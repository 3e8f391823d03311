package agentclient

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// Scrub has a helper VM clean its third disk, and returns the ranges that are in use.
// They may lie anywhere, also beyond the disk. The reply's text is fit to print.
func (c *Client) Scrub(
	ctx context.Context, request wire.Scrub,
) (wire.Scrubbed, byterange.Set, error) {
	var used []byterange.Range
	scrubbed, err := download(ctx, c, wire.CallScrub, request, func(stream io.Reader) (err error) {
		used, err = readRanges(stream)
		return err
	})
	if err != nil {
		return wire.Scrubbed{}, nil, err
	}
	tooManyFiles := max(len(scrubbed.Removed), len(scrubbed.Kept)) > wire.MaxScrubbedFiles
	if tooManyFiles || len(scrubbed.Opaque) > diskmap.MaxVolumes {
		return wire.Scrubbed{}, nil, outOfBounds()
	}
	makePrintable(scrubbed.Removed)
	makePrintable(scrubbed.Kept)
	for i, volume := range scrubbed.Opaque {
		scrubbed.Opaque[i].Name = wire.Printable(volume.Name)
		scrubbed.Opaque[i].Cause = wire.Printable(volume.Cause)
	}
	return scrubbed, byterange.Union(used), nil
}

// readRanges reads the byte stream of wire.CallScrub.
func readRanges(stream io.Reader) ([]byterange.Range, error) {
	buffered := bufio.NewReader(stream)
	var ranges []byterange.Range
	var raw [16]byte
	for len(ranges) <= diskmap.MaxRanges {
		_, err := io.ReadFull(buffered, raw[:])
		if errors.Is(err, io.EOF) {
			return ranges, nil
		}
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, byterange.Range{
			Start: int64(binary.BigEndian.Uint64(raw[:8])),
			End:   int64(binary.BigEndian.Uint64(raw[8:])),
		})
	}
	return nil, outOfBounds()
}

func makePrintable(files []wire.PrivateFile) {
	for i, file := range files {
		files[i].Kind = sanitize.Kind(wire.Printable(string(file.Kind)))
		files[i].Volume = wire.Printable(file.Volume)
		files[i].Path = wire.Printable(file.Path)
	}
}

// PackDisk hands consume a tar of the file system on a helper VM's third disk. consume
// must check and bound what it reads.
func (c *Client) PackDisk(ctx context.Context, consume func(io.Reader) error) error {
	_, err := download(ctx, c, wire.CallPackDisk, wire.None{}, consume)
	return err
}

// PackChanges is PackDisk for a layer with what differs from the fourth disk.
func (c *Client) PackChanges(ctx context.Context, consume func(io.Reader) error) error {
	_, err := download(ctx, c, wire.CallPackChanges, wire.None{}, consume)
	return err
}
