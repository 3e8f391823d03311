package agentclient

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"path"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// EnterDisk makes the first disk that is attached to a helper VM the root of all later calls.
func (c *Client) EnterDisk(ctx context.Context, request wire.EnterDisk) error {
	_, err := ask(ctx, c, wire.CallEnterDisk, request)
	return err
}

// CheckDisk fails if any call since EnterDisk may have seen the helper's own files.
func (c *Client) CheckDisk(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallCheckDisk, wire.None{})
	return err
}

// DiffDisks gives take each change between a helper VM's two disks, in order of path. It returns
// those of the request's paths that neither disk has.
func (c *Client) DiffDisks(
	ctx context.Context, request wire.DiffDisks, take func(treediff.Change),
) (missing []string, err error) {
	reply, err := download(ctx, c, wire.CallDiffDisks, request, func(stream io.Reader) error {
		return readChanges(stream, take)
	})
	isThere := func(path string) bool { return !slices.Contains(reply.Missing, path) }
	return slices.DeleteFunc(slices.Clone(request.Paths), isThere), err
}

// readChanges reads the byte stream of wire.CallDiffDisks.
func readChanges(stream io.Reader, take func(treediff.Change)) error {
	buffered := bufio.NewReader(stream)
	previous := ""
	for range treediff.MaxChanges + 1 {
		size, err := binary.ReadUvarint(buffered)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if size > wire.MaxChangeSize {
			return outOfBounds()
		}
		encoded := make([]byte, size)
		if _, err := io.ReadFull(buffered, encoded); err != nil {
			return err
		}
		var change treediff.Change
		if err := wire.Unmarshal(encoded, &change); err != nil {
			return err
		}
		if change.Path <= previous || !isPossible(change) {
			return outOfBounds()
		}
		previous = change.Path
		take(change)
	}
	return outOfBounds()
}

func isPossible(change treediff.Change) bool {
	if !path.IsAbs(change.Path) || change.Size < 0 {
		return false
	}
	switch change.Kind {
	case api.Added, api.Modified, api.Deleted:
		return change.OldPath == ""
	case api.Renamed:
		return path.IsAbs(change.OldPath)
	default:
		return false
	}
}
