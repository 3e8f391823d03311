package files

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// worthSaving is how many bytes a scan has to hash before it rewrites the cache. Each file
// counts with fileCost more, for being opened.
const (
	worthSaving = 1 << 20
	fileCost    = 8 << 10
)

// ScanWorkspace writes a listing of the workspace to w.
func (u User) ScanWorkspace(ctx context.Context, request wire.ScanWorkspace, w io.Writer) error {
	tree, err := worktree.Open(request.Dir, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return manifest.NewEncoder(w).Close()
	}
	if err != nil {
		return err
	}
	defer tree.Close()
	exclude, err := pathfilter.Compile(request.Exclude...)
	if err != nil {
		return err
	}
	ignore, err := gitignore.OpenCopy(request.Dir, u.Env, request.Outside)
	if err != nil {
		return err
	}

	cache := openCache(request.Cache)
	defer cache.close()
	found := newListing()
	var hashed int64
	visit := func(entry manifest.Entry) (err error) {
		if known := cache.find(entry.Path); known.Unchanged(entry) {
			found.add(known)
			return nil
		}
		entry, err = tree.Hash(entry.Path)
		if entry.Kind.HasContent() {
			found.add(entry)
			hashed += entry.Size + fileCost
		}
		return err
	}
	if err := tree.Scan(ctx, worktree.Scanner{Ignore: ignore, LeavesOut: exclude.Match, Visit: visit}); err != nil {
		return err
	}
	encoded := found.encoded()
	if hashed >= worthSaving {
		saveCache(request.Cache, encoded)
	}
	_, err = w.Write(encoded)
	return err
}

// listing is a stream of entries in memory, where writing cannot fail.
type listing struct {
	buffer  *bytes.Buffer
	encoder *manifest.Encoder
}

func newListing() listing {
	buffer := new(bytes.Buffer)
	return listing{buffer: buffer, encoder: manifest.NewEncoder(buffer)}
}

func (l listing) add(entry manifest.Entry) { _ = l.encoder.Put(entry) }

func (l listing) encoded() []byte {
	_ = l.encoder.Close()
	return l.buffer.Bytes()
}

// saveCache may fail, as on a full disk. The next scan is then slower.
func saveCache(path string, encoded []byte) {
	if os.MkdirAll(filepath.Dir(path), 0o755) == nil {
		_ = partialfile.WriteFile(path, encoded, 0o600)
	}
}

// hashCache reads an earlier listing alongside a scan. One that is missing or damaged ends early.
type hashCache struct {
	file    *os.File
	decoder *manifest.Decoder
	next    manifest.Entry
	err     error
}

func openCache(path string) *hashCache {
	file, _, err := openRegular(path)
	if err != nil {
		return &hashCache{err: err}
	}
	return &hashCache{file: file, decoder: manifest.NewDecoder(file)}
}

// find returns the entry of a path, or the zero entry. Paths are asked for in order.
func (c *hashCache) find(path string) manifest.Entry {
	for c.err == nil && c.next.Path != path && pathfilter.Compare(c.next.Path, path) < 0 {
		c.next, c.err = c.decoder.Next()
	}
	if c.err != nil || c.next.Path != path {
		return manifest.Entry{}
	}
	return c.next
}

func (c *hashCache) close() {
	if c.file != nil {
		_ = c.file.Close()
	}
}
