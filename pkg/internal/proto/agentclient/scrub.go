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
func (c *Client) Scrub(ctx context.Context, request wire.Scrub) (wire.Scrubbed, byterange.Set, error) {
	var used []byterange.Range
	scrubbed, err := download(ctx, c, wire.CallScrub, request, func(stream io.Reader) error {
		buffered := bufio.NewReader(stream)
		var raw [16]byte
		for len(used) <= diskmap.MaxRanges {
			if _, err := io.ReadFull(buffered, raw[:]); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			start, end := binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint64(raw[8:])
			used = append(used, byterange.Range{Start: int64(start), End: int64(end)})
		}
		return outOfBounds()
	})
	if err != nil {
		return wire.Scrubbed{}, nil, err
	}
	if max(len(scrubbed.Removed), len(scrubbed.Kept)) > wire.MaxScrubbedFiles || len(scrubbed.Opaque) > diskmap.MaxVolumes {
		return wire.Scrubbed{}, nil, outOfBounds()
	}
	for _, files := range [][]wire.PrivateFile{scrubbed.Removed, scrubbed.Kept} {
		for i, file := range files {
			files[i].Kind = sanitize.Kind(wire.Printable(string(file.Kind)))
			files[i].Volume, files[i].Path = wire.Printable(file.Volume), wire.Printable(file.Path)
		}
	}
	for i, volume := range scrubbed.Opaque {
		scrubbed.Opaque[i].Name, scrubbed.Opaque[i].Cause = wire.Printable(volume.Name), wire.Printable(volume.Cause)
	}
	return scrubbed, byterange.Union(used), nil
}

// PackDisk hands consume a tar of the file system on a helper VM's third disk. consume
// must check and bound what it reads.
func (c *Client) PackDisk(ctx context.Context, consume func(io.Reader) error) error {
	_, err := download(ctx, c, wire.CallPackDisk, wire.None{}, consume)
	return err
}
