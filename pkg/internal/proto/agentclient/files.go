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
	content, err := askAs(ctx, c, request.User, wire.CallReadFile, request)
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
	if request.User != "" || len(request.Metadata) > 0 {
		if err := c.checkFileOptions(ctx); err != nil {
			return wire.FileInfo{}, err
		}
	}
	info, err := upload(ctx, c, wire.CallWriteFile, request, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	if !isBounded(info) {
		return wire.FileInfo{}, outOfBounds()
	}
	return info, err
}

// EditFile replaces text in a file.
func (c *Client) EditFile(ctx context.Context, request wire.EditFile) (wire.Edited, error) {
	edited, err := askAs(ctx, c, request.User, wire.CallEditFile, request)
	if tooLong(edited.Path) {
		return wire.Edited{}, outOfBounds()
	}
	return edited, err
}

// EditSeveral makes all of the edits of a file, or none.
func (c *Client) EditSeveral(ctx context.Context, request wire.EditSeveral) (wire.EditedSeveral, error) {
	edited, err := askAs(ctx, c, request.User, wire.CallEditSeveral, request)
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
	listing, err := askAs(ctx, c, request.User, wire.CallListFiles, request)
	fits := wire.Fits(request.Page, listing.Entries, listing.More) && listing.Skips.Fits()
	if !fits || !isBounded(listing.Self) {
		return wire.Listing{}, outOfBounds()
	}
	return listing, err
}

// Search returns a page of matches. Their lines may hold anything.
func (c *Client) Search(ctx context.Context, request wire.Search) (wire.Found, error) {
	found, err := askAs(ctx, c, request.User, wire.CallSearch, request)
	fits := wire.Fits(request.Page, found.Matches, found.More) && found.Skips.Fits()
	if !fits || tooLong(found.Folder) || len(found.AfterPath) > wire.MaxCost {
		return wire.Found{}, outOfBounds()
	}
	return found, err
}

// DeleteFile deletes a file, a link or a folder.
func (c *Client) DeleteFile(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
	deleted, err := askAs(ctx, c, request.User, wire.CallDeleteFile, request)
	if tooLong(deleted.Path) {
		return wire.Deleted{}, outOfBounds()
	}
	return deleted, err
}

// MoveFile gives a file, a link or a folder another path, and describes it in detail.
func (c *Client) MoveFile(ctx context.Context, request wire.MoveFile) (wire.FileInfo, error) {
	info, err := ask(ctx, c, wire.CallMoveFile, request)
	if !isBounded(info) {
		return wire.FileInfo{}, outOfBounds()
	}
	return info, err
}

// askAs is ask for a request that can name a user.
func askAs[Request, Reply any](
	ctx context.Context, c *Client, user string, call wire.Call[Request, Reply], request Request,
) (reply Reply, err error) {
	if user != "" {
		if err := c.checkFileOptions(ctx); err != nil {
			return reply, err
		}
	}
	return ask(ctx, c, call, request)
}

// checkFileOptions fails for an older agent, which would pass over a user or metadata.
func (c *Client) checkFileOptions(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallCheckFileOptions, wire.None{})
	if errdefs.Is(err, api.CodeUnsupported) {
		const message = "the guest has an older agent, whose file calls take no user and no metadata"
		return errdefs.New(api.CodeUnsupported, message).
			WithHint("`mirage restart` (vm_restart) gives it the current one.")
	}
	return err
}

// isBounded reports whether an honest agent can have described a file so.
func isBounded(info wire.FileInfo) bool {
	return !tooLong(info.Path, info.Target) && info.Cost() <= wire.MaxCost
}

// tooLong reports whether a path is longer than any that a system call takes.
func tooLong(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return len(path) > 4096 })
}

func outOfBounds() error {
	return errdefs.New(api.CodeCorrupt, "the guest's answer is outside the bounds of the request").
		WithHint("Mirage's agent does not send this. Distrust the guest, and use a fresh VM.")
}
