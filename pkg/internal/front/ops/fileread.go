package ops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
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
			return op.Needs{}, errdefs.New(api.CodeInvalidArgument, "a read starts at a line or at an offset, not both").WithHint("Leave one out.")
		}
		return needGuest(c, &in.Name)
	},
	Run: func(ctx context.Context, c *call, in FileReadArgs) (FileReadResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (FileReadResult, error) {
			if c.Streams != nil && c.Streams.Stdout != nil {
				notices, err := streamFile(ctx, guest, in, c.Streams.Stdout)
				return FileReadResult{Notices: notices}, err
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
	op.Attachment
	Path       string   `json:"path" desc:"The file's absolute path."`
	Size       int64    `json:"size" desc:"Its size in bytes."`
	Encoding   string   `json:"encoding" desc:"What content is. With image it is empty, and the picture comes beside the result." enum:"text,base64,image"`
	Offset     int64    `json:"offset" desc:"The byte at which content begins."`
	Content    string   `json:"content" desc:"What was read."`
	Truncated  bool     `json:"truncated" desc:"Whether the file goes on after content."`
	NextOffset int64    `json:"next_offset,omitempty" desc:"The offset from which to read the rest."`
	NextLine   int      `json:"next_line,omitempty" desc:"The start_line from which to read the rest, when that is known."`
	Next       string   `json:"next,omitempty" desc:"What to call to get more."`
	Notices    []string `json:"notices,omitempty" desc:"What to know of the file's encoding."`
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
		if _, err := streamFile(ctx, guest, whole, &file); err != nil {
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

// What a read says about a file's encoding.
const (
	utf16Notice   = "The file is UTF-16, and was converted. Offsets and sizes count its own bytes."
	notUTF8Notice = "Some of this text is not UTF-8. No encoding was guessed, so those bytes may show as \ufffd."
	oldAgentHint  = "Restart the VM with `mirage restart` (vm_restart), which gives it the current agent."
)

// present cuts a piece of a file where a reader would, and encodes it.
func present(piece wire.FileContent, in FileReadArgs) FileReadResult {
	result := FileReadResult{Path: piece.Path, Size: piece.Size}
	data, ok := presentText(piece, in, &result)
	if !ok {
		data, _ = firstLines(piece.Data, in.MaxLines, piece.Encoding)
		result.Encoding, result.Content, result.Offset = "base64", base64.StdEncoding.EncodeToString(data), piece.Offset
		result.Truncated = piece.More || len(data) < len(piece.Data)
		if needsNewerAgent(piece) && in.Encoding != "base64" {
			result.Notices = []string{"This VM's agent does not read UTF-16 as text. " + oldAgentHint}
		}
	}
	if result.Truncated {
		result.NextOffset = result.Offset + int64(len(data))
		result.Next = fmt.Sprintf("The file goes on. Call file_read with offset %d.", result.NextOffset)
	}
	return result
}

// presentText fills in result if the piece is text, and returns the bytes that it shows.
func presentText(piece wire.FileContent, in FileReadArgs, result *FileReadResult) (data []byte, ok bool) {
	encoding := piece.Encoding
	skipped := 0
	// In another encoding, what looks like the rest of a UTF-8 character is a character.
	// So it is left out only where the caller has not chosen the first byte.
	if encoding.IsUTF16() || in.Offset < 0 && piece.Offset > 0 {
		skipped = encoding.Leftover(piece.Data, piece.Offset)
	}
	data, lines := firstLines(piece.Data[skipped:], in.MaxLines, encoding)
	truncated := piece.More || skipped+len(data) < len(piece.Data)
	if truncated {
		data = encoding.Whole(data)
	}
	if in.Encoding == "base64" || len(data) == 0 && len(piece.Data) > 0 ||
		textfile.IsBinary(decode(data, piece.Offset, encoding)) {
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
	result.Encoding, result.Content, result.Notices = "text", string(text), encodingNotices(text, encoding)
	result.Offset, result.Truncated = piece.Offset+int64(skipped), truncated
	return data, true
}

// decode converts UTF-16 that lies at offset in its file. Other data stays as it is.
func decode(data []byte, offset int64, encoding textfile.Encoding) []byte {
	if !encoding.IsUTF16() {
		return data
	}
	if offset > 0 {
		data = append([]byte(encoding), data...)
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
	for end := 0; ; {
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

// streamFile writes all that was asked for to w, without paging. It converts
// UTF-16 unless the exact bytes are wanted, and changes nothing else.
func streamFile(ctx context.Context, guest *machine.Guest, in FileReadArgs, w io.Writer) (notices []string, err error) {
	asText := in.Encoding != "base64"
	for {
		piece, err := guest.ReadFile(ctx, in.request(min(cmp.Or(in.MaxBytes, wire.MaxRead), wire.MaxRead)))
		if err != nil {
			return nil, err
		}
		encoding := piece.Encoding
		convert := asText && encoding.IsUTF16()
		skipped := 0
		if convert {
			skipped = encoding.Leftover(piece.Data, piece.Offset)
		}
		data, lines := firstLines(piece.Data[skipped:], in.MaxLines, encoding)
		last := !piece.More || len(piece.Data) == in.MaxBytes || in.MaxLines > 0 && lines == in.MaxLines
		if whole := encoding.Whole(data); piece.More && len(whole) > 0 && (convert || !last) {
			data = whole // The next piece begins with the character that was cut.
		}
		shown := data
		if convert {
			shown = decode(data, piece.Offset, encoding)
		} else if asText && textfile.IsBinary(data) {
			asText, notices = false, nil
		}
		if asText && notices == nil {
			notices = encodingNotices(withoutCuts(data, piece), encoding)
		}
		if _, err := w.Write(shown); err != nil || last {
			return notices, err
		}
		used := skipped + len(data)
		in.StartLine, in.Offset = 0, piece.Offset+int64(used)
		in.MaxBytes, in.MaxLines = max(in.MaxBytes-used, 0), max(in.MaxLines-lines, 0)
	}
}

// withoutCuts drops the parts of characters at those ends of data where piece was cut from its file.
func withoutCuts(data []byte, piece wire.FileContent) []byte {
	if piece.Offset > 0 {
		data = data[piece.Encoding.Leftover(data, piece.Offset):]
	}
	if piece.More {
		data = piece.Encoding.Whole(data)
	}
	return data
}
