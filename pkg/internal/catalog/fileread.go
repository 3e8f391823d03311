package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/job"
	"github.com/mirage/mirage/pkg/internal/machine"
	"github.com/mirage/mirage/pkg/internal/op"
)

// pageBytes is about how much of a file, a listing or a search one call returns.
const pageBytes = 10_000

// FileRead is file_read.
var FileRead = &def[FileReadArgs, FileReadResult]{
	Info: op.Info{
		Name: "file_read", Title: "Read a file in a VM", Toolset: op.Files, Effect: op.Read, Idempotent: true,
		Description: "Read a file in a running VM, by lines or by bytes. Returns up to 10,000 bytes and where the rest begins. Text comes as it is, other " +
			"data as base64, and a PNG, JPEG or GIF as an image. To find the place to read, use file_search; to take a whole file to the host, file_copy.",
	},
	Resolve: func(_ context.Context, c *call, in *FileReadArgs) (op.Needs, error) {
		if in.StartLine != 0 && in.Offset != 0 {
			return op.Needs{}, errdefs.New(errdefs.InvalidArgument, "a read starts at a line or at an offset, not both").WithHint("Leave one out.")
		}
		return needGuest(c, &in.Name)
	},
	Run: func(ctx context.Context, c *call, in FileReadArgs) (FileReadResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileReadResult, error) {
			if c.Streams != nil && c.Streams.Stdout != nil {
				return FileReadResult{}, streamFile(ctx, guest, in, c.Streams.Stdout)
			}
			return readFile(ctx, guest, in)
		})
	},
}

// FileReadArgs are the arguments of file_read.
type FileReadArgs struct {
	Name      string `json:"name" desc:"The VM that has the file." pattern:"name"`
	Path      string `json:"path" desc:"File to read, such as /etc/os-release. A relative path starts from the image's working folder." min:"1" max:"4096"`
	StartLine int    `json:"start_line,omitempty" desc:"First line to return, counting from 1." min:"1" max:"2000000000"`
	MaxLines  int    `json:"max_lines,omitempty" desc:"Most lines to return. Default: as many as fit." min:"1" max:"2000000000"`
	Offset    int64  `json:"offset,omitempty" desc:"First byte to return, such as a next_offset. Negative counts from the end. Default 0." min:"-1000000000000000" max:"1000000000000000"`
	MaxBytes  int    `json:"max_bytes,omitempty" desc:"Most bytes to return. Default 10000. Many clients cut a result above 30000." min:"1" max:"262144"`
	Encoding  string `json:"encoding,omitempty" desc:"base64 returns the exact bytes, whatever they are. Default auto." enum:"auto,base64" default:"auto"`
}

// FileReadResult is the result of file_read.
type FileReadResult struct {
	op.Illustration
	Path       string `json:"path" desc:"The file's absolute path."`
	Size       int64  `json:"size" desc:"Its size in bytes."`
	Encoding   string `json:"encoding" desc:"What content is. With image it is empty, and the picture comes beside the result." enum:"text,base64,image"`
	Offset     int64  `json:"offset" desc:"The byte at which content begins."`
	Content    string `json:"content" desc:"What was read."`
	Truncated  bool   `json:"truncated" desc:"Whether the file goes on after content."`
	NextOffset int64  `json:"next_offset,omitempty" desc:"The offset from which to read the rest."`
	NextLine   int    `json:"next_line,omitempty" desc:"The start_line from which to read the rest, when that is known."`
	Next       string `json:"next,omitempty" desc:"What to call to get more."`
}

func (in FileReadArgs) request(limit int) wire.ReadFile {
	return wire.ReadFile{Path: in.Path, Offset: in.Offset, SkipLines: max(in.StartLine-1, 0), Limit: limit}
}

func readFile(ctx context.Context, guest *machine.Guest, in FileReadArgs) (FileReadResult, error) {
	piece, err := guest.ReadFile(ctx, in.request(cmp.Or(in.MaxBytes, pageBytes)))
	if err != nil {
		return FileReadResult{}, err
	}
	if whole := (FileReadArgs{Name: in.Name, Path: in.Path, Encoding: "auto"}); in == whole && mayBePicture(piece) {
		var file bytes.Buffer
		whole.MaxBytes = maxPictureFile
		if err := streamFile(ctx, guest, whole, &file); err != nil {
			return FileReadResult{}, err
		}
		if picture := fitPicture(file.Bytes()); picture != nil {
			result := FileReadResult{Path: piece.Path, Size: piece.Size, Encoding: "image"}
			result.Picture = picture
			return result, nil
		}
	}
	return present(piece, in), nil
}

// present cuts a piece of a file where a reader would, and encodes it.
func present(piece wire.FileContent, in FileReadArgs) FileReadResult {
	data := firstLines(piece.Data, in.MaxLines)
	result := FileReadResult{Path: piece.Path, Size: piece.Size, Offset: piece.Offset, Truncated: piece.More || len(data) < len(piece.Data)}
	text, skipped := wholeCharacters(data, in.Offset < 0, result.Truncated)
	if in.Encoding == "base64" || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 || len(text) == 0 && len(data) > 0 {
		result.Encoding, result.Content = "base64", base64.StdEncoding.EncodeToString(data)
	} else {
		byLines := in.MaxBytes == 0 || in.StartLine != 0 || in.MaxLines != 0
		if end := bytes.LastIndexByte(text, '\n') + 1; result.Truncated && byLines && end > 0 {
			if text = text[:end]; in.Offset == 0 {
				result.NextLine = max(in.StartLine, 1) + bytes.Count(text, []byte("\n"))
			}
		}
		result.Encoding, result.Content, result.Offset, data = "text", string(text), piece.Offset+int64(skipped), text
	}
	if result.Truncated {
		result.NextOffset = result.Offset + int64(len(data))
		result.Next = fmt.Sprintf("The file goes on. Call file_read with offset %d.", result.NextOffset)
	}
	return result
}

// firstLines returns the first n lines of data, or all of it if n is 0.
func firstLines(data []byte, n int) []byte {
	end := 0
	for line := range bytes.Lines(data) {
		if end, n = end+len(line), n-1; n == 0 {
			break
		}
	}
	return data[:end]
}

// wholeCharacters drops the pieces of UTF-8 characters that a cut has left.
func wholeCharacters(data []byte, cutAtStart, cutAtEnd bool) (text []byte, skipped int) {
	for cutAtStart && skipped < min(len(data), utf8.UTFMax-1) && !utf8.RuneStart(data[skipped]) {
		skipped++
	}
	if text = data[skipped:]; cutAtEnd {
		text = job.TrimPartialRune(text)
	}
	return text, skipped
}

// streamFile writes all that was asked for to w, without paging.
func streamFile(ctx context.Context, guest *machine.Guest, in FileReadArgs, w io.Writer) error {
	for {
		piece, err := guest.ReadFile(ctx, in.request(min(cmp.Or(in.MaxBytes, wire.MaxRead), wire.MaxRead)))
		if err != nil {
			return err
		}
		data := firstLines(piece.Data, in.MaxLines)
		lines := bytes.Count(data, []byte("\n"))
		if _, err := w.Write(data); err != nil || !piece.More || len(data) == in.MaxBytes || in.MaxLines > 0 && lines == in.MaxLines {
			return err
		}
		in.StartLine, in.Offset = 0, piece.Offset+int64(len(data))
		in.MaxBytes, in.MaxLines = max(in.MaxBytes-len(data), 0), max(in.MaxLines-lines, 0)
	}
}
