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
	// top is the manifest or index that the reference names.
	top *remote.Descriptor

	// client fetches layers. It is nil until the first one is needed.
	client      *http.Client
	clientMutex sync.Mutex
}

// Find asks the registry what ref stands for now. An empty arch prefers the
// host's. Unpacking the image downloads the layers that the cache lacks.
func (c Client) Find(ctx context.Context, ref Reference, arch api.Arch) (*Image, error) {
	endpoint, err := c.pullEndpoint(ref)
	if err != nil {
		return nil, err
	}
	repo := &repository{endpoint: endpoint, cache: c.Cache}
	image, err := repo.findImage(ctx, arch)
	if err != nil {
		_ = repo.Close()
		return nil, repo.explain(ctx, err)
	}
	return image, nil
}

func (r *repository) findImage(ctx context.Context, arch api.Arch) (_ *Image, err error) {
	r.puller, err = remote.NewPuller(r.options()...)
	if err != nil {
		return nil, err
	}
	r.top, err = r.puller.Get(ctx, r.target)
	if err != nil {
		return nil, err
	}
	image := &Image{name: r.ref.String(), blobs: r}
	if err := image.load(ctx, r.top.Descriptor, arch); err != nil {
		return nil, err
	}
	return image, nil
}

func (r *repository) openDocument(ctx context.Context, desc v1.Descriptor) (io.ReadCloser, error) {
	if desc.Digest == r.top.Digest {
		return io.NopCloser(bytes.NewReader(r.top.Manifest)), nil
	}
	// A registry serves manifests and indexes under one path, and all else under another.
	if !desc.MediaType.IsImage() && !desc.MediaType.IsIndex() {
		return r.openBlob(ctx, desc.Digest)
	}
	found, err := r.puller.Get(ctx, r.target.Context().Digest(desc.Digest.String()))
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(found.Manifest)), nil
}

// openBlob always asks the registry, for the same reason as getBlob.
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

// readLayers unpacks a layer while the next ones download.
func (r *repository) readLayers(
	ctx context.Context, image *Image, use func(layer, io.Reader) error,
) error {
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

	// Deferred calls run last first, so the workers are cancelled before they are awaited.
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range parallelTransfers {
		workers.Go(func() {
			for i := range queue {
				fetched[i] <- panics.Catch(func() error {
					return r.fetch(ctx, image.layers[i], step.Add)
				})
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
	if image.machine != nil {
		// Keeping a machine's chunks would double the room that it takes.
		for _, l := range image.layers {
			_ = os.RemoveAll(r.folder(l).Path("."))
		}
	}
	return nil
}

func (r *repository) consumeLayer(
	ctx context.Context, l layer, advance func(int64), use func(io.Reader) error,
) error {
	if err := r.fetch(ctx, l, advance); err != nil {
		return err
	}
	err := r.useCached(ctx, l, func(_ layer, content io.Reader) error { return use(content) })
	// After an interruption the layer stays, so that the next pull need not download it.
	if ctx.Err() == nil {
		_ = os.RemoveAll(r.folder(l).Path("."))
	}
	return err
}

// useCached calls use with a layer that fetch has put in the cache.
func (r *repository) useCached(ctx context.Context, l layer, use func(layer, io.Reader) error) error {
	file, err := r.openCached(ctx, l)
	if err != nil {
		return err
	}
	defer file.Close()
	useErr := use(l, file)
	if useErr == nil || ctx.Err() != nil {
		return useErr
	}
	// If the cached copy is damaged, delete it, so that the next pull downloads it again.
	content := verify(io.NewSectionReader(file, 0, maxContentSize), l.Digest)
	if _, err := io.Copy(io.Discard, content); err != nil {
		_ = os.RemoveAll(r.folder(l).Path("."))
		return err
	}
	return useErr
}

// openCached fetches the layer again if it has gone. The cache may be pruned at any time.
func (r *repository) openCached(ctx context.Context, l layer) (*os.File, error) {
	path := r.folder(l).Path(layerFile)
	file, err := os.Open(path)
	if !errors.Is(err, os.ErrNotExist) {
		return file, err
	}
	if err := r.fetch(ctx, l, func(int64) {}); err != nil {
		return nil, err
	}
	return os.Open(path)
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
