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

	file  *os.File
	hash  hash.Hash
	size  int64
	total int64
}

func openPartial(folder cache.Folder, source Source) (*partial, error) {
	open := func() (*os.File, error) {
		return os.OpenFile(folder.Path(partialName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	}
	file, err := open()
	if errors.Is(err, fs.ErrPermission) && os.Remove(folder.Path(partialName)) == nil {
		file, err = open() // another user began it
	}
	if err != nil {
		return nil, err
	}
	return &partial{folder: folder, source: source, file: file, hash: source.Digest.newHash()}, nil
}

// complete fetches the rest, verifies the whole and gives it its name.
func (p *partial) complete(ctx context.Context, name string) error {
	if err := p.readBack(ctx); err != nil {
		return err
	}
	resumed := p.size > 0
	err := p.fetchAndVerify(ctx)
	if resumed && errdefs.Is(err, api.CodeCorrupt) {
		// A power cut may have spoilt the part that was on the disk.
		err = p.fetchAndVerify(ctx)
	}
	if err != nil {
		if p.size == 0 {
			p.folder.Sweep(partialName, 0)
			p.folder.Sweep(validatorName, 0)
		}
		return err
	}
	if err := errors.Join(p.file.Chmod(0o444), p.file.Sync()); err != nil {
		return err
	}
	p.folder.Sweep(validatorName, 0)
	return hostfs.Rename(p.file.Name(), p.folder.Path(name))
}

// readBack takes in what an earlier process downloaded.
func (p *partial) readBack(ctx context.Context) error {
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
		if _, err := io.CopyN(io.MultiWriter(p.hash, step), p.file, 16<<20); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (p *partial) fetchAndVerify(ctx context.Context) error {
	furthest := p.size
	err := retry(ctx, func() (bool, error) {
		err := p.fetch(ctx)
		advanced := p.size > furthest
		furthest = max(furthest, p.size)
		return advanced, err
	})
	if err == nil {
		err = p.source.Digest.check(p.hash, p.source.Name)
	}
	if err == nil && p.source.Size != UnknownSize && p.size != p.source.Size {
		err = errdefs.New(api.CodeCorrupt, "%s has %d bytes, but its publisher lists %d", p.source.Name, p.size, p.source.Size)
	}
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

	ranged, served := header.Get("Range") != "", reply.Header.Get("Content-Range")
	switch status := reply.StatusCode; {
	case status == http.StatusOK:
		if err := p.startOver(reply); err != nil {
			return err
		}
	case ranged && status == http.StatusPartialContent && strings.HasPrefix(served, fmt.Sprintf("bytes %d-", p.size)):
	case ranged && status == http.StatusRequestedRangeNotSatisfiable && served == fmt.Sprintf("bytes */%d", p.size):
		return nil
	case ranged && (status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable):
		return errors.Join(p.source.Refusal(reply), p.reset())
	default:
		return p.source.Refusal(reply)
	}

	return p.receive(reply)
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
		return tooLarge(p.source.Name, limit)
	}
	p.total = max(p.source.Size, 0)
	if p.source.Size == UnknownSize && reply.ContentLength >= 0 {
		p.total = p.size + reply.ContentLength
	}
	p.source.Progress(p.size, p.total)
	_, err := io.CopyBuffer(p, io.LimitReader(reply.Body, limit-p.size+1), make([]byte, 256<<10))
	if p.size > limit {
		return tooLarge(p.source.Name, limit)
	}
	if err != nil {
		return err
	}
	// A server may send less of a range than was asked for, and a reply that states
	// no length can break off without an error.
	mayBePart := reply.StatusCode == http.StatusPartialContent || reply.ContentLength < 0
	if mayBePart && p.size < p.source.Size {
		return errdefs.New(api.CodeUnavailable, "%s broke off after %d of %d bytes", p.source.Name, p.size, p.source.Size).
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
