package download

import (
	"context"
	"net/http"

	"github.com/mirage/mirage/pkg/internal/image/cache"
)

// Source is a file on a server, together with the way to ask for it.
type Source struct {
	// Name stands for the file in errors.
	Name string
	// Digest is the file's checksum, if it is known.
	Digest Digest
	// Size is the length in bytes, or UnknownSize.
	Size int64
	// Get sends one request with the given header. A failure that may be
	// temporary is Unavailable, whether it comes from Get or from reading the body.
	Get func(ctx context.Context, header http.Header) (*http.Response, error)
	// Refusal explains a reply that has no content for us.
	Refusal func(reply *http.Response) error
	// Progress is told how much of the file is here. That falls if it starts over.
	Progress func(done, total int64)
}

// UnknownSize is the Size of a Source whose length nobody stated.
const UnknownSize = -1

// Into downloads what the folder lacks of source, verifies the whole and gives it
// the name. What arrives before a failure stays for the next call, unless it turns
// out to be wrong. Call it within the folder's Fill.
func Into(ctx context.Context, folder cache.Folder, name string, source Source) error {
	part, err := openPartial(folder, source)
	if err != nil {
		return err
	}
	defer part.file.Close()
	return part.complete(ctx, name)
}

// source describes a file that a plain request fetches.
func (r Request) source(remote remoteFile, progress func(done, total int64)) Source {
	size := r.Size
	if size == 0 {
		size = UnknownSize
	}
	return Source{
		Name:     remote.address.Redacted(),
		Digest:   r.Digest,
		Size:     size,
		Get:      remote.get,
		Refusal:  func(reply *http.Response) error { return errRefused(remote.address, reply) },
		Progress: progress,
	}
}
