package agentclient

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// GitState describes a repository in the guest. Only its Problem is safe to print.
func (c *Client) GitState(ctx context.Context, query wire.GitQuery) (wire.GitState, error) {
	state, err := ask(ctx, c, wire.CallGitState, query)
	state.Problem = wire.Printable(state.Problem)
	return state, err
}

// InstallGit sends the host's folder dir as the files of a Git folder.
func (c *Client) InstallGit(
	ctx context.Context, request wire.GitInstall, dir string,
) (wire.GitInstalled, error) {
	step := progress.Begin(ctx, "Copying the Git history to "+request.WorkTree, 0)
	defer step.End()
	return upload(ctx, c, wire.CallGitInstall, request, func(w io.Writer) error {
		_, err := archive.Pack(io.MultiWriter(w, step), archive.Source{Path: dir})
		return err
	})
}

// GitObject is what a guest claims an object to be. Its Type is 0 if the guest lacks it.
type GitObject struct {
	ID      gitobject.ID
	Type    gitobject.Type
	Size    int64
	Content io.Reader
}

// GitObjects hands consume each object in turn. It must bound the size, and then read all
// of the content or fail.
func (c *Client) GitObjects(
	ctx context.Context, workTree string, ids []gitobject.ID, consume func(GitObject) error,
) error {
	request := wire.GitObjects{WorkTree: workTree}
	for _, id := range ids {
		request.IDs = append(request.IDs, id.String())
	}
	_, err := download(ctx, c, wire.CallGitObjects, request, func(stream io.Reader) error {
		in := bufio.NewReader(stream)
		for _, id := range ids {
			var header [9]byte
			_, err := io.ReadFull(in, header[:])
			if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // A broken stream wraps them.
				return outOfBounds()
			}
			if err != nil {
				return err
			}
			size := int64(binary.BigEndian.Uint64(header[1:]))
			if size < 0 {
				return outOfBounds()
			}
			object := GitObject{ID: id, Type: gitobject.Type(header[0]), Size: size}
			object.Content = io.LimitReader(in, size)
			if err := consume(object); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}
