package oci

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Each cached layer has a folder of its own, since a folder is what is locked.
const (
	layerFolderPrefix = "layer-"
	layerFile         = "blob"
)

// repository is a registry's repository as a source of blobs.
type repository struct {
	*endpoint
	puller *remote.Puller
	cache  string
	// top is what the reference itself led to.
	top *remote.Descriptor

	// client fetches layers. It is nil until the first one is needed.
	client      *http.Client
	clientMutex sync.Mutex
}

// Find asks the registry what ref stands for now. An empty arch prefers the
// host's. Unpacking the image downloads the layers that cacheRoot lacks.
func Find(ctx context.Context, ref Reference, arch api.Arch, cacheRoot string) (*Image, error) {
	endpoint, err := newEndpoint(ref, pullSettings(ctx))
	if err != nil {
		return nil, err
	}
	repo := &repository{endpoint: endpoint, cache: cacheRoot}
	image := &Image{name: ref.String(), blobs: repo}
	if repo.puller, err = remote.NewPuller(repo.options()...); err == nil {
		repo.top, err = repo.puller.Get(ctx, repo.target)
	}
	if err == nil {
		err = image.load(ctx, repo.top.Descriptor, arch)
	}
	if err != nil {
		_ = repo.Close()
		return nil, repo.explain(ctx, err)
	}
	return image, nil
}

func (r *repository) document(ctx context.Context, desc v1.Descriptor) (_ io.ReadCloser, err error) {
	found := r.top
	if desc.Digest != found.Digest {
		if !desc.MediaType.IsImage() && !desc.MediaType.IsIndex() {
			return r.openBlob(ctx, desc.Digest)
		}
		if found, err = r.puller.Get(ctx, r.target.Context().Digest(desc.Digest.String())); err != nil {
			return nil, err
		}
	}
	return io.NopCloser(bytes.NewReader(found.Manifest)), nil
}

// openBlob asks the registry, and never an address that a manifest gives.
func (r *repository) openBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	blob, err := r.puller.Layer(ctx, r.target.Context().Digest(digest.String()))
	if err != nil {
		return nil, err
	}
	return blob.Compressed()
}

func (r *repository) folder(l layer) cache.Folder {
	return cache.Folder{Root: r.cache, Name: layerFolderPrefix + l.Digest.Hex}
}

// each unpacks a layer while the next ones download.
func (r *repository) each(ctx context.Context, image *Image, use func(layer, io.Reader) error) error {
	var total int64
	queue := make(chan int, len(image.layers))
	fetched := make([]chan error, len(image.layers))
	for i, l := range image.layers {
		total += l.Size
		queue <- i
		fetched[i] = make(chan error, 1)
	}
	close(queue)
	step := progress.Begin(ctx, "Pulling "+image.name, total)
	defer step.End()

	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range transfers {
		workers.Go(func() {
			for i := range queue {
				fetched[i] <- panics.Catch(func() error { return r.fetch(ctx, image.layers[i], step.Add) })
			}
		})
	}
	for i, l := range image.layers {
		if err := <-fetched[i]; err != nil {
			return err
		}
		if err := r.useCached(ctx, l, use); err != nil {
			return err
		}
	}
	if image.machine != nil { // its chunks would double the room that it takes
		for _, l := range image.layers {
			_ = os.RemoveAll(r.folder(l).Path("."))
		}
	}
	return nil
}

func (r *repository) once(ctx context.Context, l layer, advance func(int64), use func(io.Reader) error) error {
	if err := r.fetch(ctx, l, advance); err != nil {
		return err
	}
	err := r.useCached(ctx, l, func(_ layer, content io.Reader) error { return use(content) })
	if ctx.Err() == nil { // an interrupted pull will want it again
		_ = os.RemoveAll(r.folder(l).Path("."))
	}
	return err
}

func (r *repository) useCached(ctx context.Context, l layer, use func(layer, io.Reader) error) error {
	folder := r.folder(l)
	file, err := os.Open(folder.Path(layerFile))
	if errors.Is(err, os.ErrNotExist) { // the cache may be pruned at any time
		if err = r.fetch(ctx, l, func(int64) {}); err == nil {
			file, err = os.Open(folder.Path(layerFile))
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if err = use(l, file); err != nil && ctx.Err() == nil {
		// If it rotted in the cache, have the next try download it.
		if _, rotten := io.Copy(io.Discard, verify(io.NewSectionReader(file, 0, maxContent), l.Digest)); rotten != nil {
			_ = os.RemoveAll(folder.Path("."))
			return rotten
		}
	}
	return err
}

// fetch puts a layer in the cache, where it gets its name once it is whole and
// verified. It carries on from what an earlier try or an earlier pull has left.
func (r *repository) fetch(ctx context.Context, l layer, advance func(int64)) error {
	var counted int64
	count := func(done, _ int64) {
		advance(done - counted)
		counted = done
	}
	folder := r.folder(l)
	err := folder.Fill(ctx, func() bool { return folder.Has(layerFile) }, func() error {
		return download.Into(ctx, folder, layerFile, r.downloadOf(l, count))
	})
	if err != nil {
		return err
	}
	count(l.Size, l.Size)
	return nil
}

// CachedLayers returns the folders in a cache that hold downloaded layers. They
// only speed up later pulls.
func CachedLayers(cacheRoot string) (folders []string) {
	entries, _ := os.ReadDir(cacheRoot) // a cache that is missing holds none
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), layerFolderPrefix) {
			folders = append(folders, filepath.Join(cacheRoot, entry.Name()))
		}
	}
	return folders
}
