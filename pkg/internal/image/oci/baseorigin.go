package oci

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// baseOrigin reads a base again from where it came: the layer cache and its registry, or the file
// that it was imported from. That may hold anything by now, so all of it is checked by its digest.
type baseOrigin struct {
	base    vm.BuildBase
	arch    api.Arch
	client  Client
	scratch string

	// These are nil until they are needed.
	repository *repository
	archive    *Image
}

var errFileChanged = errors.New("that file has changed since it was imported")

func (o *baseOrigin) close() {
	if o.repository != nil {
		_ = o.repository.Close()
	}
	if o.archive != nil {
		_ = o.archive.Close()
	}
}

// reference names the base by its digest, since its tag may have moved.
func (o *baseOrigin) reference() (_ Reference, isPulled bool) {
	ref, err := ParseReference(o.base.Origin)
	if err != nil || !o.base.Pulled {
		return Reference{}, false
	}
	return Reference{ref.name.Context().Digest(o.base.Digest)}, true
}

// layering asks the origin only about a base of which an older Mirage kept just the digest.
func (o *baseOrigin) layering(ctx context.Context) (_ *vm.Layering, err error) {
	if o.base.Layering != nil {
		return o.base.Layering, nil
	}
	var image *Image
	if ref, isPulled := o.reference(); isPulled {
		image, err = o.client.Find(ctx, ref, o.arch)
		if err != nil {
			return nil, err
		}
		defer image.Close()
	} else {
		image, err = o.openArchive(ctx)
		if err != nil {
			return nil, err
		}
		if o.base.Digest == "" || image.Digest != o.base.Digest {
			return nil, errFileChanged
		}
	}
	layering := image.Layering()
	if layering == nil {
		return nil, errors.New("it is no container image that lists its layers")
	}
	return layering, nil
}

func (o *baseOrigin) openArchive(ctx context.Context) (_ *Image, err error) {
	if o.archive != nil {
		return o.archive, nil
	}
	if !filepath.IsAbs(o.base.Origin) {
		return nil, errors.New("it was not imported from a file")
	}
	choice := Selector{Arch: o.arch}
	if o.base.Layering != nil {
		choice.Tag = o.base.Layering.Choice
	}
	o.archive, err = OpenArchive(ctx, o.base.Origin, o.scratch, choice)
	return o.archive, err
}

// readArchived calls use with a layer as the imported file has it. use must check the content.
func (o *baseOrigin) readArchived(ctx context.Context, wanted layer, use func(io.Reader) error) error {
	image, err := o.openArchive(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(image.layers, func(l layer) bool {
		return l.Digest == wanted.Digest && (l.Digest.Hex != "" || l.diffID == wanted.diffID)
	})
	if i < 0 {
		return errFileChanged
	}
	return image.blobs.consumeLayer(ctx, image.layers[i], func(int64) {}, use)
}

// openLayer returns a file with the content of a layer that has a digest.
func (o *baseOrigin) openLayer(ctx context.Context, l layer) (*os.File, error) {
	if ref, isPulled := o.reference(); isPulled {
		return o.openPulled(ctx, ref, l)
	}
	file, err := hostfs.CreateUnnamed(o.scratch)
	if err != nil {
		return nil, err
	}
	err = o.readArchived(ctx, l, func(content io.Reader) error { return copyLayer(ctx, file, content, l) })
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (o *baseOrigin) openPulled(ctx context.Context, ref Reference, l layer) (*os.File, error) {
	if o.repository == nil {
		endpoint, err := o.client.pullEndpoint(ref)
		if err != nil {
			return nil, err
		}
		o.repository = &repository{endpoint: endpoint, cache: o.client.Cache}
	}
	folder := o.repository.folder(l)
	if cached, err := os.Open(folder.Path(layerFile)); err == nil {
		if copyLayer(ctx, io.Discard, cached, l) == nil {
			return cached, nil
		}
		_ = cached.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		_ = os.RemoveAll(folder.Path(".")) // it is damaged
	}
	step := progress.Begin(ctx, "Pulling a layer of "+o.base.Origin, l.Size)
	defer step.End()
	if err := o.repository.fetch(ctx, l, step.Add); err != nil {
		return nil, err
	}
	return o.repository.openCached(ctx, l)
}

// copyLayer fails unless content has the layer's digest and size.
func copyLayer(ctx context.Context, w io.Writer, content io.Reader, l layer) error {
	n, err := io.Copy(w, verify(io.LimitReader(cancellable(ctx, content), l.Size+1), l.Digest))
	if err == nil && n != l.Size {
		return errDamaged("%s does not have the size that its manifest states", l.Digest)
	}
	return err
}
