package ops

import (
	"cmp"
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// fileErrors are the codes that are about one file, and not about its VM.
var fileErrors = []api.Code{api.CodeNotFound, api.CodeDenied, api.CodeInvalidArgument, api.CodeUnsupported}

// readFiles reads the same part of several files, which share the bytes of one read.
func readFiles(ctx context.Context, guest guestFiles, in api.FileReadArgs) (api.FileReadResult, error) {
	budget := cmp.Or(in.MaxBytes, pageBytes)
	files := make([]api.FilePart, len(in.Paths))
	pieces := make([]wire.FileContent, len(in.Paths))
	wanted := make([]int, len(in.Paths))
	for i, path := range in.Paths {
		in.Path = path
		piece, err := guest.ReadFile(ctx, readRequest(in, budget))
		switch {
		case err == nil && in.Encoding != "base64" && piece.Offset == 0 && mayBePicture(piece):
			const next = "Read it by itself to see the picture."
			files[i] = api.FilePart{Path: piece.Path, Size: piece.Size, Encoding: "image", Next: next}
		case err == nil:
			lines, _ := firstLines(piece.Data, in.MaxLines, piece.Encoding)
			pieces[i] = piece
			wanted[i] = len(lines)
		case slices.Contains(fileErrors, errdefs.From(err).Code):
			files[i] = api.FilePart{Path: path, Error: describeError(errdefs.From(guest.explainMiss(path, err)))}
		default:
			return api.FileReadResult{}, err
		}
	}

	result := api.FileReadResult{Files: files}
	in.MaxBytes = 0 // so that text is cut at the end of a line
	for i, share := range shareOut(budget, wanted) {
		if files[i].Error != "" || files[i].Encoding != "" {
			continue
		}
		piece := pieces[i]
		piece.More = piece.More || share < len(piece.Data)
		piece.Data = piece.Data[:share]
		files[i] = partOf(present(piece, in))
		files[i].Notices = append(files[i].Notices, guest.explainAbsentMount(in.Paths[i])...)
		result.Truncated = result.Truncated || files[i].Truncated
	}
	return result, nil
}

// shareOut divides a budget equally, but gives nobody more than is wanted. What the small ones
// leave goes to the others.
func shareOut(budget int, wanted []int) []int {
	smallestFirst := make([]int, len(wanted))
	for i := range smallestFirst {
		smallestFirst[i] = i
	}
	slices.SortStableFunc(smallestFirst, func(a, b int) int { return cmp.Compare(wanted[a], wanted[b]) })
	shares := make([]int, len(wanted))
	for served, i := range smallestFirst {
		shares[i] = min(wanted[i], budget/(len(wanted)-served))
		budget -= shares[i]
	}
	return shares
}

func partOf(read api.FileReadResult) api.FilePart {
	return api.FilePart{
		Path:       read.Path,
		Size:       read.Size,
		Encoding:   read.Encoding,
		Offset:     read.Offset,
		Content:    read.Content,
		Truncated:  read.Truncated,
		NextOffset: read.NextOffset,
		NextLine:   read.NextLine,
		Next:       read.Next,
		Notices:    read.Notices,
	}
}
