package filesystem

import (
	"context"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func download(w http.ResponseWriter, r *http.Request, sandbox envd.Sandbox) error {
	name, err := resolveGiven(sandbox, r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	args := api.FileReadArgs{Name: sandbox.VM, Path: name, FileUserArg: userOf(sandbox)}
	body := &fileResponse{w: w, name: path.Base(name)}
	if r.Method == http.MethodHead {
		if _, err := sizeOf(r.Context(), sandbox, args); err != nil {
			return err
		}
		body.begin()
		return nil
	}
	// No response has a validator, so an If-Range never matches.
	if wanted, ok := parseRange(r.Header.Get("Range")); ok && r.Header.Get("If-Range") == "" {
		size, err := sizeOf(r.Context(), sandbox, args)
		if err != nil {
			return err
		}
		body.part = new(wanted.within(size))
		if body.part.length <= 0 {
			refuseRange(w, size)
			return nil
		}
		args.Offset = body.part.offset
		args.MaxBytes = int(body.part.length)
	}

	_, err = read(r.Context(), sandbox, args, body)
	if err != nil && body.hasBegun {
		// Only a broken connection can still tell the client that it lacks a part of the file.
		panic(http.ErrAbortHandler)
	}
	if err == nil {
		body.begin()
	}
	return err
}

func read(
	ctx context.Context, sandbox envd.Sandbox, args api.FileReadArgs, w io.Writer,
) (api.FileReadResult, error) {
	return op.Invoke(ctx, sandbox.Caller, op.Request{Streams: &op.Streams{Stdout: w}}, api.FileRead, args)
}

// sizeOf reads the last byte, since that also measures a file in /proc, which states no size.
func sizeOf(ctx context.Context, sandbox envd.Sandbox, args api.FileReadArgs) (int64, error) {
	args.Offset = -1
	args.MaxBytes = 1
	file, err := read(ctx, sandbox, args, io.Discard)
	return file.Size, err
}

func refuseRange(w http.ResponseWriter, size int64) {
	w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", size))
	err := errdefs.New(api.CodeInvalidArgument, "the range is outside of the file's %d bytes", size).
		WithHint("Ask for one within the file.")
	envd.WriteError(w, http.StatusRequestedRangeNotSatisfiable, err)
}

// fileResponse sends its status with the file's first byte, so that an earlier error can have its own.
type fileResponse struct {
	w    http.ResponseWriter
	name string
	// part is nil for the whole file.
	part     *filePart
	hasBegun bool
}

func (f *fileResponse) Write(p []byte) (int, error) {
	f.begin()
	return f.w.Write(p)
}

func (f *fileResponse) begin() {
	if f.hasBegun {
		return
	}
	f.hasBegun = true
	header := f.w.Header()
	// The guest chooses the content. As a page, it would run with the origin of this server.
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": f.name}))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("Cache-Control", "no-store")
	header.Set("Accept-Ranges", "bytes")
	if f.part == nil {
		f.w.WriteHeader(http.StatusOK)
		return
	}
	last := f.part.offset + f.part.length - 1
	header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", f.part.offset, last, f.part.fileSize))
	header.Set("Content-Length", strconv.FormatInt(f.part.length, 10))
	f.w.WriteHeader(http.StatusPartialContent)
}

// byteRange is FIRST-LAST of a Range header. A side that is left out is negative.
type byteRange struct{ first, last int64 }

// parseRange takes a header with one range. HTTP lets a server answer any other with the whole file.
func parseRange(header string) (byteRange, bool) {
	text, isBytes := strings.CutPrefix(header, "bytes=")
	firstText, lastText, hasDash := strings.Cut(text, "-")
	first, isFirstValid := parsePosition(firstText)
	last, isLastValid := parsePosition(lastText)
	isBackwards := last >= 0 && last < first
	isValid := isBytes && hasDash && isFirstValid && isLastValid && text != "-" && !isBackwards
	return byteRange{first: first, last: last}, isValid
}

func parsePosition(text string) (int64, bool) {
	if text == "" {
		return -1, true
	}
	position, err := strconv.ParseUint(text, 10, 62)
	return int64(position), err == nil
}

// filePart has a length of 0 or less if its range misses the file.
type filePart struct{ offset, length, fileSize int64 }

func (r byteRange) within(size int64) filePart {
	size = max(size, 0) // It is the guest's word.
	switch {
	case r.first < 0:
		length := min(r.last, size)
		return filePart{offset: size - length, length: length, fileSize: size}
	case r.last < 0:
		return filePart{offset: r.first, length: size - r.first, fileSize: size}
	default:
		return filePart{offset: r.first, length: min(r.last+1, size) - r.first, fileSize: size}
	}
}
