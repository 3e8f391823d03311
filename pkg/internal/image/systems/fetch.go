package systems

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

const maxChecksumListSize = 4 << 20

// File is a verified download in the cache.
type File struct {
	Path string
	// Notice is set when the file may not be the publisher's newest.
	Notice string
}

// Fetch downloads the newest file of the source, unless the cache has it. When
// the publisher cannot be reached, it falls back on the last one downloaded.
func (s Source) Fetch(ctx context.Context, client download.Client) (File, error) {
	if s.Sums == "" {
		path, err := client.File(ctx, download.Request{URL: s.URL, Digest: s.Digest})
		return File{Path: path}, err
	}
	list, err := client.Bytes(ctx, s.Sums, maxChecksumListSize)
	if errdefs.Is(err, api.CodeUnavailable) {
		if path, ok := s.Cached(client); ok {
			notice := fmt.Sprintf("Used an earlier download, which may not be the newest: %v.", err)
			return File{Path: path, Notice: notice}, nil
		}
	}
	if err != nil {
		return File{}, err
	}
	request, err := s.resolve(string(list))
	if err != nil {
		return File{}, err
	}
	path, err := client.File(ctx, request)
	if err != nil {
		return File{}, err
	}
	s.saveList(ctx, client.Cache, list)
	return File{Path: path}, nil
}

// saveList keeps the checksum list for Cached. It ignores a failure, which only means
// that a later Fetch cannot fall back on this download.
func (s Source) saveList(ctx context.Context, cacheRoot string, list []byte) {
	folder, name := s.savedList(cacheRoot)
	neverReady := func() bool { return false }
	_ = folder.Fill(ctx, neverReady, func() error { return folder.PutBytes(name, list) })
}

// Measure returns the size of the file that Fetch would download.
func (s Source) Measure(ctx context.Context, client download.Client) (download.Size, error) {
	if s.Sums == "" {
		return client.Measure(ctx, download.Request{URL: s.URL, Digest: s.Digest})
	}
	list, err := client.Bytes(ctx, s.Sums, maxChecksumListSize)
	if err != nil {
		return download.Size{}, err
	}
	request, err := s.resolve(string(list))
	if err != nil {
		return download.Size{}, err
	}
	return client.Measure(ctx, request)
}

// Cached returns the file that Fetch last returned, if it is still there. It
// uses no network.
func (s Source) Cached(client download.Client) (string, bool) {
	request := download.Request{URL: s.URL, Digest: s.Digest}
	if s.Sums != "" {
		folder, name := s.savedList(client.Cache)
		// Without a usable list the request is empty, and the client finds nothing.
		list, _ := os.ReadFile(folder.Path(name))
		request, _ = s.resolve(string(list))
	}
	return client.Cached(request)
}

// savedList is the place of the list by which the source was last fetched.
func (s Source) savedList(cacheRoot string) (cache.Folder, string) {
	name := fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.Sums+"\n"+s.File)))
	return cache.Folder{Root: cacheRoot, Name: "checksums"}, name
}
