package download

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// The files of an unfinished download.
const (
	partialName = ".incomplete"
	// validatorName holds the ETag or date of the content that was begun.
	validatorName = ".validator"
)

// partial is the start of a file, with the checksum of what is there so far.
type partial struct {
	folder cache.Folder
	source Source

	file *os.File
	hash hash.Hash
	// size is what the file has so far, and total what it will have, or 0 if that is unknown.
	size  int64
	total int64
}

func openPartial(folder cache.Folder, source Source) (*partial, error) {
	open := func() (*os.File, error) {
		return os.OpenFile(folder.Path(partialName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	}
	file, err := open()
	if errors.Is(err, fs.ErrPermission) && os.Remove(folder.Path(partialName)) == nil {
		file, err = open() // The file was another user's, so start over.
	}
	if err != nil {
		return nil, err
	}
	return &partial{folder: folder, source: source, file: file, hash: source.Digest.newHash()}, nil
}

// complete fetches the rest, verifies the whole and gives it its name.
func (p *partial) complete(ctx context.Context, name string) error {
	if err := p.loadExisting(ctx); err != nil {
		return err
	}
	resumed := p.size > 0
	err := p.fetchAndVerify(ctx)
	if resumed && errdefs.Is(err, api.CodeCorrupt) {
		// A power cut may have damaged the part that was on the disk. That part has now
		// been discarded, so try once more from the start.
		err = p.fetchAndVerify(ctx)
	}
	if err != nil {
		if p.size == 0 {
			p.folder.RemoveMatching(partialName, 0)
			p.folder.RemoveMatching(validatorName, 0)
		}
		return err
	}
	if err := p.file.Chmod(0o444); err != nil {
		return err
	}
	if err := p.file.Sync(); err != nil {
		return err
	}
	p.folder.RemoveMatching(validatorName, 0)
	return hostfs.Rename(p.file.Name(), p.folder.Path(name))
}

// loadExisting measures and hashes what an earlier process downloaded.
func (p *partial) loadExisting(ctx context.Context) error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	p.size = info.Size()
	if p.size > p.limit() {
		return p.reset()
	}
	if p.size == 0 || p.source.Digest == "" {
		return nil
	}
	step := progress.Begin(ctx, "Checking what was downloaded before", p.size)
	defer step.End()
	for ctx.Err() == nil {
		_, err := io.CopyN(io.MultiWriter(p.hash, step), p.file, 16<<20)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// fetchAndVerify empties the file if its content turns out to be wrong.
func (p *partial) fetchAndVerify(ctx context.Context) error {
	if err := p.fetchWithRetries(ctx); err != nil {
		return p.resetIfWrong(err)
	}
	return p.resetIfWrong(p.verify())
}

func (p *partial) fetchWithRetries(ctx context.Context) error {
	furthest := p.size
	return retry(ctx, func() (bool, error) {
		err := p.fetch(ctx)
		advanced := p.size > furthest
		furthest = max(furthest, p.size)
		return advanced, err
	})
}

func (p *partial) verify() error {
	if err := p.source.Digest.check(p.hash, p.source.Name); err != nil {
		return err
	}
	if p.source.Size != UnknownSize && p.size != p.source.Size {
		return errdefs.New(api.CodeCorrupt,
			"%s has %d bytes, but its publisher lists %d", p.source.Name, p.size, p.source.Size)
	}
	return nil
}

// resetIfWrong returns err, and empties the file if err says that its content is of no use.
func (p *partial) resetIfWrong(err error) error {
	if errdefs.Is(err, api.CodeCorrupt) || errdefs.Is(err, api.CodeLimitExceeded) {
		return errors.Join(err, p.reset())
	}
	return err
}

// limit is the most bytes that the file may have.
func (p *partial) limit() int64 {
	if p.source.Size == UnknownSize {
		return maxSize
	}
	return p.source.Size
}

func (p *partial) reset() error {
	p.size = 0
	p.hash.Reset()
	return p.file.Truncate(0)
}

// fetch makes one request for all that is missing.
func (p *partial) fetch(ctx context.Context) error {
	if p.size == p.source.Size && p.source.Digest != "" {
		return nil
	}
	header := p.resumeHeader()
	reply, err := p.source.Get(ctx, header)
	if err != nil {
		return err
	}
	defer reply.Body.Close()

	if reply.StatusCode == http.StatusOK {
		if err := p.startOver(reply); err != nil {
			return err
		}
		return p.receive(reply)
	}
	if header.Get("Range") == "" {
		return p.source.Refusal(reply)
	}
	return p.resume(reply)
}

// resume handles the reply to a request for the rest of the file.
func (p *partial) resume(reply *http.Response) error {
	served := reply.Header.Get("Content-Range")
	switch reply.StatusCode {
	case http.StatusPartialContent:
		if strings.HasPrefix(served, fmt.Sprintf("bytes %d-", p.size)) {
			return p.receive(reply)
		}
	case http.StatusRequestedRangeNotSatisfiable:
		if served == fmt.Sprintf("bytes */%d", p.size) {
			return nil // The whole file is here already.
		}
	default:
		return p.source.Refusal(reply)
	}
	// The server's range does not continue the part that is here, so the next try starts over.
	refusal := p.source.Refusal(reply)
	return errors.Join(refusal, p.reset())
}

// startOver makes ready for a reply that has the file from its first byte.
func (p *partial) startOver(reply *http.Response) error {
	if err := p.reset(); err != nil {
		return err
	}
	if p.source.Digest != "" {
		return nil // the checksum tells whether two parts belong together
	}
	return p.folder.PutBytes(validatorName, []byte(validator(reply)))
}

// receive appends the content of a reply.
func (p *partial) receive(reply *http.Response) error {
	limit := p.limit()
	if reply.ContentLength > limit-p.size {
		return errTooLarge(p.source.Name, limit)
	}
	p.total = max(p.source.Size, 0)
	if p.source.Size == UnknownSize && reply.ContentLength >= 0 {
		p.total = p.size + reply.ContentLength
	}
	p.source.Progress(p.size, p.total)
	// One byte past the limit is read, to tell a file that is too large.
	_, err := io.CopyBuffer(p, io.LimitReader(reply.Body, limit-p.size+1), make([]byte, 256<<10))
	if p.size > limit {
		return errTooLarge(p.source.Name, limit)
	}
	if err != nil {
		return err
	}
	// A server may send less of a range than was asked for, and a reply that states
	// no length can break off without an error.
	mayBePart := reply.StatusCode == http.StatusPartialContent || reply.ContentLength < 0
	if mayBePart && p.size < p.source.Size {
		return errdefs.New(api.CodeUnavailable,
			"%s broke off after %d of %d bytes", p.source.Name, p.size, p.source.Size).
			WithHint("Try again. The download carries on where it stopped.")
	}
	return nil
}

// resumeHeader asks for the rest of the file, provided that a checksum or the
// server can tell whether it belongs to the part that is here.
func (p *partial) resumeHeader() http.Header {
	header := http.Header{}
	if p.size == 0 {
		return header
	}
	if p.source.Digest == "" {
		begun, _ := os.ReadFile(p.folder.Path(validatorName))
		if len(begun) == 0 {
			return header
		}
		header.Set("If-Range", string(begun))
	}
	header.Set("Range", fmt.Sprintf("bytes=%d-", p.size))
	return header
}

// validator returns a value for If-Range, which takes a strong ETag or a date.
func validator(reply *http.Response) string {
	if tag := reply.Header.Get("ETag"); strings.HasPrefix(tag, `"`) {
		return tag
	}
	return reply.Header.Get("Last-Modified")
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	if p.source.Digest != "" {
		p.hash.Write(data[:n])
	}
	p.size += int64(n)
	p.source.Progress(p.size, p.total)
	return n, err
}
