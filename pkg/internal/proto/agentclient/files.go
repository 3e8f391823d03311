package agentclient

import (
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// The paths in the answers of the file calls are exact, so that they can be asked
// for again. They may hold anything: whoever prints one escapes it.

// ReadFile returns a piece of a file.
func (c *Client) ReadFile(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
	content, err := ask(ctx, c, wire.CallReadFile, request)
	tooMuch := len(content.Data) > request.Limit
	noProgress := content.More && len(content.Data) == 0
	if tooMuch || noProgress || content.Offset < 0 || tooLong(content.Path) {
		return wire.FileContent{}, outOfBounds()
	}
	if !content.Encoding.IsUTF16() {
		content.Encoding = textfile.Unmarked
	}
	return content, err
}

// WriteFile gives a file the content, all of it or none.
func (c *Client) WriteFile(
	ctx context.Context, request wire.WriteFile, content io.Reader,
) (wire.FileInfo, error) {
	info, err := upload(ctx, c, wire.CallWriteFile, request, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	if tooLong(info.Path, info.Target) {
		return wire.FileInfo{}, outOfBounds()
	}
	return info, err
}

// EditFile replaces text in a file.
func (c *Client) EditFile(ctx context.Context, request wire.EditFile) (wire.Edited, error) {
	edited, err := ask(ctx, c, wire.CallEditFile, request)
	if tooLong(edited.Path) {
		return wire.Edited{}, outOfBounds()
	}
	return edited, err
}

// EditSeveral makes all of the edits of a file, or none.
func (c *Client) EditSeveral(ctx context.Context, request wire.EditSeveral) (wire.EditedSeveral, error) {
	edited, err := ask(ctx, c, wire.CallEditSeveral, request)
	if err != nil {
		return wire.EditedSeveral{}, err
	}
	if tooLong(edited.Path) || len(edited.Edits) != len(request.Edits) {
		return wire.EditedSeveral{}, outOfBounds()
	}
	return edited, nil
}

// ListFiles returns a page of a folder.
func (c *Client) ListFiles(ctx context.Context, request wire.ListFiles) (wire.Listing, error) {
	listing, err := ask(ctx, c, wire.CallListFiles, request)
	fits := wire.Fits(request.Page, listing.Entries, listing.More) && listing.Skips.Fits()
	if !fits || tooLong(listing.Self.Path, listing.Self.Target) {
		return wire.Listing{}, outOfBounds()
	}
	return listing, err
}

// Search returns a page of matches. Their lines may hold anything.
func (c *Client) Search(ctx context.Context, request wire.Search) (wire.Found, error) {
	found, err := ask(ctx, c, wire.CallSearch, request)
	fits := wire.Fits(request.Page, found.Matches, found.More) && found.Skips.Fits()
	if !fits || tooLong(found.Folder) || len(found.AfterPath) > wire.MaxCost {
		return wire.Found{}, outOfBounds()
	}
	return found, err
}

// DeleteFile deletes a file, a link or a folder.
func (c *Client) DeleteFile(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
	deleted, err := ask(ctx, c, wire.CallDeleteFile, request)
	if tooLong(deleted.Path) {
		return wire.Deleted{}, outOfBounds()
	}
	return deleted, err
}

// tooLong reports whether a path is longer than any that a system call takes.
func tooLong(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return len(path) > 4096 })
}

func outOfBounds() error {
	return errdefs.New(api.CodeCorrupt, "the guest's answer is outside the bounds of the request").
		WithHint("Mirage's agent does not send this. Distrust the guest, and use a fresh VM.")
}
