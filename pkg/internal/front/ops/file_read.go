package ops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func init() {
	register(api.FileRead, &definition[api.FileReadArgs, filesPlan[api.FileReadArgs], api.FileReadResult]{
		facts: op.Facts{
			Title: "Read a file in a VM",
			Description: "Read a file in a VM, by lines or by bytes. Returns up to 10,000 " +
				"bytes and where the rest begins. Text comes as it is, other data as base64, a PNG, " +
				"JPEG or GIF as an image. To find the place to read, use file_search; to take a " +
				"file to the host, file_copy.",
			Toolset:    op.Files,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
			Unlisted:   []string{"convert_text", "user"},
		},
		resolve: resolveFileRead,
		run:     runFileRead,
	})
}

// maxReadInResult is the most of a file that a result holds. A stream has no limit.
const maxReadInResult = 256 << 10

func resolveFileRead(
	_ context.Context, c *Call, args *api.FileReadArgs,
) (filesPlan[api.FileReadArgs], error) {
	if args.StartLine != 0 && args.Offset != 0 {
		err := errdefs.New(api.CodeInvalidArgument, "a read starts at a line or at an offset, not both")
		return filesPlan[api.FileReadArgs]{}, err.WithHint("Leave one out.")
	}
	if args.Path != "" && len(args.Paths) > 0 {
		args.Paths = slices.Insert(args.Paths, 0, args.Path)
		args.Path = ""
	}
	if (args.Path == "" && len(args.Paths) == 0) || slices.Contains(args.Paths, "") {
		err := errdefs.New(api.CodeInvalidArgument, "a path is missing or empty")
		return filesPlan[api.FileReadArgs]{}, err.WithHint("Give one file in path, or several in paths.")
	}
	isStreamed := c.Streams.TakesOutput() && len(args.Paths) == 0
	if !isStreamed {
		args.MaxBytes = min(args.MaxBytes, maxReadInResult)
	}
	return planReading(c, args, &args.Name, args.Snapshot)
}

func runFileRead(
	ctx context.Context, c *Call, plan filesPlan[api.FileReadArgs],
) (api.FileReadResult, error) {
	return withFiles(ctx, c, plan.files, func(guest guestFiles) (api.FileReadResult, error) {
		paths := plan.args.Paths
		if len(paths) == 0 {
			paths = []string{plan.args.Path}
		}
		if err := guest.checkOutsideVolumes(paths...); err != nil {
			return api.FileReadResult{}, err
		}
		if len(plan.args.Paths) > 0 {
			return readFiles(ctx, guest, plan.args)
		}
		var result api.FileReadResult
		var err error
		if c.Streams.TakesOutput() {
			result, err = streamFile(ctx, guest, plan.args, c.Streams.Stdout)
		} else {
			result, err = readFile(ctx, guest, plan.args)
		}
		result.Notices = append(result.Notices, guest.explainAbsentMount(plan.args.Path)...)
		return result, guest.explainMiss(plan.args.Path, err)
	})
}

func readRequest(args api.FileReadArgs, limit int) wire.ReadFile {
	return wire.ReadFile{
		Path:      args.Path,
		Offset:    args.Offset,
		SkipLines: max(args.StartLine-1, 0),
		Limit:     limit,
		User:      args.User,
	}
}

func readFile(ctx context.Context, guest guestFiles, in api.FileReadArgs) (api.FileReadResult, error) {
	piece, err := guest.ReadFile(ctx, readRequest(in, cmp.Or(in.MaxBytes, pageBytes)))
	if err != nil {
		return api.FileReadResult{}, err
	}
	// Only a read that asks for no part and no encoding is answered with a picture.
	plainRead := api.FileReadArgs{Name: in.Name, Path: in.Path, Encoding: "auto", FileUserArg: in.FileUserArg}
	asksForPart := in.StartLine != 0 || in.MaxLines != 0 || in.Offset != 0 || in.MaxBytes != 0
	if asksForPart || in.Encoding != plainRead.Encoding || !mayBePicture(piece) {
		return present(piece, in), nil
	}
	var file bytes.Buffer
	plainRead.MaxBytes = maxPictureFile
	if _, err := streamFile(ctx, guest, plainRead, &file); err != nil {
		return api.FileReadResult{}, err
	}
	picture := fitPicture(file.Bytes())
	if picture == nil {
		return present(piece, in), nil
	}
	result := api.FileReadResult{Path: piece.Path, Size: piece.Size, Encoding: "image"}
	result.Picture = picture
	return result, nil
}

// What a read says about a file's encoding.
const (
	utf16Notice   = "The file is UTF-16, and was converted. Offsets and sizes count its own bytes."
	notUTF8Notice = "Some of this text is not UTF-8. No encoding was guessed, so those bytes may show as \ufffd."
	oldAgentHint  = "Restart the VM with `mirage restart` (vm_restart), which gives it the current agent."
)

// present cuts a piece of a file where a reader would, and encodes it.
func present(piece wire.FileContent, in api.FileReadArgs) api.FileReadResult {
	result := api.FileReadResult{Path: piece.Path, Size: piece.Size}
	data, ok := presentText(piece, in, &result)
	if !ok {
		data, _ = firstLines(piece.Data, in.MaxLines, piece.Encoding)
		result.Encoding = "base64"
		result.Content = base64.StdEncoding.EncodeToString(data)
		result.Offset = piece.Offset
		result.Truncated = piece.More || len(data) < len(piece.Data)
		if needsNewerAgent(piece) && in.Encoding != "base64" {
			result.Notices = []string{"This VM's agent does not read UTF-16 as text. " + oldAgentHint}
		}
	}
	if result.Truncated {
		result.NextOffset = result.Offset + int64(len(data))
		result.Next = fmt.Sprintf("The file goes on. Use `mirage file read --offset %d` (file_read).",
			result.NextOffset)
	}
	return result
}

// presentText fills in result if the piece is text, and returns the bytes that it shows.
func presentText(
	piece wire.FileContent, in api.FileReadArgs, result *api.FileReadResult,
) (data []byte, ok bool) {
	encoding := piece.Encoding
	skipped := 0
	// A piece can begin in the middle of a character. But in Latin-1, say, bytes that look like
	// the rest of a UTF-8 character are characters. So those are left out only in a read of the
	// file's tail, where the caller has not chosen the first byte.
	isTail := in.Offset < 0 && piece.Offset > 0
	if encoding.IsUTF16() || isTail {
		skipped = encoding.PartialStartLen(piece.Data, piece.Offset)
	}
	data, lines := firstLines(piece.Data[skipped:], in.MaxLines, encoding)
	truncated := piece.More || skipped+len(data) < len(piece.Data)
	if truncated {
		data = encoding.TrimPartialEnd(data)
	}
	hasNoWholeCharacter := len(data) == 0 && len(piece.Data) > 0
	if in.Encoding == "base64" || hasNoWholeCharacter || textfile.IsBinary(decode(data, piece.Offset, encoding)) {
		return nil, false
	}
	byLines := in.MaxBytes == 0 || in.StartLine != 0 || in.MaxLines != 0
	if truncated && byLines && lines > 0 {
		data, _ = firstLines(data, lines, encoding)
		if in.Offset == 0 {
			result.NextLine = max(in.StartLine, 1) + lines
		}
	}
	text := decode(data, piece.Offset, encoding)
	result.Encoding = "text"
	result.Content = string(text)
	result.Notices = encodingNotices(text, encoding)
	result.Offset = piece.Offset + int64(skipped)
	result.Truncated = truncated
	return data, true
}

// decode converts UTF-16 that lies at offset in its file. Other data stays as it is.
func decode(data []byte, offset int64, encoding textfile.Encoding) []byte {
	if !encoding.IsUTF16() {
		return data
	}
	if offset > 0 {
		data = append([]byte(encoding), data...) // An encoding's value is its byte-order mark.
	}
	return textfile.Decode(data)
}

func encodingNotices(text []byte, encoding textfile.Encoding) []string {
	switch {
	case encoding.IsUTF16():
		return []string{utf16Notice}
	case !utf8.Valid(text):
		return []string{notUTF8Notice}
	}
	return nil
}

// needsNewerAgent reports whether a file begins as UTF-16 does, and its agent took no notice.
func needsNewerAgent(piece wire.FileContent) bool {
	return !piece.KnowsEncodings && piece.Offset == 0 && textfile.EncodingOf(piece.Data).IsUTF16()
}

// firstLines returns the first n lines of data, or all of it if n is 0, and the
// number of line ends in that.
func firstLines(data []byte, n int, encoding textfile.Encoding) (first []byte, lines int) {
	end := 0
	for {
		length := encoding.LineEnd(data[end:])
		if length < 0 {
			return data, lines
		}
		end += length
		lines++
		if lines == n {
			return data[:end], lines
		}
	}
}

// streamedPiece is how much of a file is in memory while a slow reader takes it. A server may have
// hundreds of those.
const streamedPiece = 512 << 10

// streamFile writes all that was asked for to w, without paging. It changes no byte, except that
// it converts UTF-16 if the caller asks for that.
func streamFile(
	ctx context.Context, guest guestFiles, in api.FileReadArgs, w io.Writer,
) (api.FileReadResult, error) {
	var result api.FileReadResult
	var inode uint64
	asText := in.ConvertText && in.Encoding != "base64"
	for isFirst := true; ; isFirst = false {
		limit := min(cmp.Or(in.MaxBytes, streamedPiece), streamedPiece)
		piece, err := guest.ReadFile(ctx, readRequest(in, limit))
		if err != nil {
			return api.FileReadResult{}, err
		}
		encoding := piece.Encoding
		convert := asText && encoding.IsUTF16()
		skipped := 0
		if convert {
			skipped = encoding.PartialStartLen(piece.Data, piece.Offset)
		}
		if isFirst {
			result.Offset = piece.Offset + int64(skipped)
			inode = piece.Inode
		} else if piece.Inode != inode {
			return api.FileReadResult{}, errReplacedWhileRead(piece.Path)
		}
		data, lines := firstLines(piece.Data[skipped:], in.MaxLines, encoding)
		hasAllLines := in.MaxLines > 0 && lines == in.MaxLines
		last := !piece.More || len(piece.Data) == in.MaxBytes || hasAllLines
		whole := encoding.TrimPartialEnd(data)
		if piece.More && len(whole) > 0 && (convert || !last) {
			data = whole // The next piece begins with the character that was cut.
		}
		shown := data
		if convert {
			shown = decode(data, piece.Offset, encoding)
		} else if asText && textfile.IsBinary(data) {
			asText = false
			result.Notices = nil
		}
		if asText && result.Notices == nil {
			result.Notices = encodingNotices(withoutCuts(data, piece), encoding)
		}
		if _, err := w.Write(shown); err != nil {
			return api.FileReadResult{}, err
		}

		used := skipped + len(data)
		if last {
			result.Path = piece.Path
			result.Size = piece.Size
			result.Truncated = piece.More || used < len(piece.Data)
			if result.Truncated {
				result.NextOffset = piece.Offset + int64(used)
			}
			return result, nil
		}
		in.StartLine = 0
		in.Offset = piece.Offset + int64(used)
		in.MaxBytes = max(in.MaxBytes-used, 0)
		in.MaxLines = max(in.MaxLines-lines, 0)
	}
}

// errReplacedWhileRead keeps a stream from joining the start of one file to the end of another.
func errReplacedWhileRead(path string) error {
	return errdefs.New(api.CodeConflict, "%s was replaced while it was being read", escape.Name(path)).
		WithHint("Read it again.")
}

// withoutCuts drops the parts of characters at those ends of data where piece was cut from its file.
func withoutCuts(data []byte, piece wire.FileContent) []byte {
	if piece.Offset > 0 {
		data = data[piece.Encoding.PartialStartLen(data, piece.Offset):]
	}
	if piece.More {
		data = piece.Encoding.TrimPartialEnd(data)
	}
	return data
}
