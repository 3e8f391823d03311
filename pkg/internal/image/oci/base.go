package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// StoredBase is the lower part of a container image, whose layers a Packer has sent. The zero
// value is no base.
type StoredBase struct {
	layers  []v1.Descriptor
	diffIDs []v1.Hash
	history []v1.History
}

// BaseGoneError says why the layers of a base can no longer be had. The image can still be sent
// without them.
type BaseGoneError struct{ cause error }

func (e BaseGoneError) Error() string { return e.cause.Error() }

// Base sends the layers of a base, unchanged. It reads only those that the registry neither has
// nor can take from another of its repositories. The Packer must be one of ToRegistry.
func (p *Packer) Base(ctx context.Context, client Client, base vm.BuildBase, arch api.Arch) (StoredBase, error) {
	registry, isRegistry := p.sink.(registrySink)
	if !isRegistry {
		return StoredBase{}, errors.New("only a registry takes the layers of a base")
	}
	origin := &baseOrigin{base: base, arch: arch, client: client, scratch: p.scratch}
	defer origin.close()
	layering, err := origin.layering(ctx)
	if err != nil {
		return StoredBase{}, baseGone(ctx, err)
	}
	stored := StoredBase{history: baseHistory(layering)}
	for _, described := range layering.Layers {
		l, err := layerOf(described)
		if err != nil {
			return StoredBase{}, baseGone(ctx, err)
		}
		desc := l.Descriptor
		if l.Digest.Hex == "" {
			desc, err = p.compressBaseLayer(ctx, origin, l)
		} else {
			err = registry.putBaseLayer(ctx, origin, l)
		}
		if err != nil {
			return StoredBase{}, err
		}
		stored.layers = append(stored.layers, desc)
		stored.diffIDs = append(stored.diffIDs, l.diffID)
	}
	return stored, nil
}

// baseGone is for a failure to read the base. A cancelled call is no reason to go on without it.
func baseGone(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return BaseGoneError{cause: cause}
}

// layerOf gives a layer the media type that an OCI manifest needs, whichever dialect its own had.
func layerOf(described vm.Layer) (l layer, err error) {
	l.diffID, err = v1.NewHash(described.DiffID)
	if err != nil || described.Digest == "" {
		return l, err
	}
	l.Digest, err = v1.NewHash(described.Digest)
	if err != nil {
		return l, err
	}
	l.Size = described.Size
	switch kind := described.MediaType; {
	case strings.HasSuffix(kind, "gzip"):
		l.MediaType = types.OCILayer
	case strings.HasSuffix(kind, "zstd"):
		l.MediaType = types.OCILayerZStd
	case strings.HasSuffix(kind, ".tar"):
		l.MediaType = types.OCIUncompressedLayer
	default:
		return l, fmt.Errorf("it has a layer of the unknown type %.100q", kind)
	}
	return l, nil
}

// compressBaseLayer sends a layer of a docker-save archive, which has no compressed form of its own.
func (p *Packer) compressBaseLayer(ctx context.Context, origin *baseOrigin, l layer) (v1.Descriptor, error) {
	return p.writeBlob(ctx, types.OCILayer, func(w io.Writer) error {
		compressed := gzip.NewWriter(w)
		err := origin.readArchived(ctx, l, func(content io.Reader) error {
			return expand(ctx, content, func(archive io.Reader) error {
				_, err := io.Copy(compressed, verify(archive, l.diffID))
				return err
			})
		})
		if err != nil {
			return baseGone(ctx, err)
		}
		return compressed.Close()
	})
}

func (s registrySink) putBaseLayer(ctx context.Context, origin *baseOrigin, l layer) error {
	step := progress.Begin(ctx, "Pushing a layer of "+origin.base.Origin, l.Size)
	defer step.End()
	content := &lazyFile{open: func() (*os.File, error) { return origin.openLayer(ctx, l) }}
	defer content.close()
	outgoing, err := partial.CompressedToLayer(lazyBlob{outgoingBlob{desc: l.Descriptor, sent: step}, content})
	if err != nil {
		return err
	}
	// Another registry could not mount it, and is not told where it came from.
	if ref, isPulled := origin.reference(); isPulled && ref.Registry() == s.ref.Registry() {
		outgoing = &remote.MountableLayer{Layer: outgoing, Reference: ref.name}
	}
	err = s.pusher.Upload(ctx, s.target.Context(), outgoing)
	if err != nil && content.err != nil {
		return baseGone(ctx, content.err)
	}
	return s.explain(ctx, err)
}

// lazyBlob is an outgoingBlob whose content is fetched only if the registry asks for it.
type lazyBlob struct {
	outgoingBlob
	file *lazyFile
}

func (b lazyBlob) Compressed() (io.ReadCloser, error) {
	file, err := b.file.get()
	if err != nil {
		// The library would try again if it saw a network's error.
		return nil, errors.New("the layer cannot be had")
	}
	b.content = file
	return b.outgoingBlob.Compressed()
}

// lazyFile is opened at most once, however often an upload begins anew.
type lazyFile struct {
	open func() (*os.File, error)
	once sync.Once
	file *os.File
	err  error
}

func (f *lazyFile) get() (*os.File, error) {
	f.once.Do(func() { f.file, f.err = f.open() })
	return f.file, f.err
}

func (f *lazyFile) close() {
	if f.file != nil {
		_ = f.file.Close()
	}
}
