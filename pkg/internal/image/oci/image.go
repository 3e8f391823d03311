// Package oci moves images between Mirage and the formats of the container
// world: registries, OCI layouts, docker-save archives and root tars.
//
// An image is either a container image, whose layers are flattened into one
// ext4 disk, or a whole VM disk in chunks, in Mirage's format or in Tart's. None
// of it is trusted. Each blob is checked against its digest, no name in
// it ever becomes a path on the host, and memory does not grow with content.
package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxDocumentSize = 16 << 20 // of an index, a manifest or a configuration
	maxIndexDepth   = 4
)

// Image is an image that has been found, but whose content is yet to be read.
type Image struct {
	// Digest is that of the manifest. An archive may have none.
	Digest string
	// Tag is what an OCI layout calls the image.
	Tag string

	// ResumeIn is a private cache on the file system of Unpack's folder. An interrupted
	// Unpack of a Tart image leaves its disk there for the next one. It may be empty.
	ResumeIn string

	name   string // for messages
	blobs  blobSource
	layers []layer

	// One of these three is set, by the image's format.
	container *containerConfig
	machine   *machineConfig
	tart      *tartImage

	// choice is the Selector.Tag that finds the image in its archive again.
	choice string
	// archUnstated is set for a root tar whose architecture is inferred from its programs.
	archUnstated bool
}

// layer is a blob of content.
type layer struct {
	v1.Descriptor
	// path is where an archive has it.
	path string
	// diffID, the digest of the uncompressed content, stands in for Digest in a
	// docker-save archive. A root tar has neither.
	diffID v1.Hash
	// isRootTar says that it is a root tar, in which no name is a whiteout.
	isRootTar bool
}

// blobSource is a registry or an archive.
type blobSource interface {
	// openDocument opens a manifest, an index or a configuration.
	openDocument(ctx context.Context, desc v1.Descriptor) (io.ReadCloser, error)
	// readLayers calls use with the content of each layer in turn.
	readLayers(ctx context.Context, image *Image, use func(layer, io.Reader) error) error
	// consumeLayer calls use with the content of a layer that will not be needed again, and
	// counts its bytes with advance. Several calls may run at a time.
	consumeLayer(ctx context.Context, l layer, advance func(int64), use func(io.Reader) error) error
	io.Closer
}

// Unpack writes the image's disk into dir, and returns a bundle of frozen files
// that has no kernel. A container image's has no CPUs or memory either, and its
// disk is little larger than its content.
func (image *Image) Unpack(ctx context.Context, dir string) (bundle vm.Bundle, err error) {
	switch {
	case image.machine != nil:
		bundle, err = image.unpackMachine(ctx, dir)
	case image.tart != nil:
		bundle, err = image.unpackTart(ctx, dir)
	default:
		bundle, err = image.unpackContainer(ctx, dir)
	}
	switch {
	case err == nil:
		return bundle, nil
	case ctx.Err() != nil:
		return vm.Bundle{}, context.Cause(ctx)
	default:
		return vm.Bundle{}, fmt.Errorf("%s: %w", image.name, err)
	}
}

// Close lets go of the image's source.
func (image *Image) Close() error { return image.blobs.Close() }

// manifest is a manifest or an index, in OCI's dialect or Docker's.
type manifest struct {
	SchemaVersion int             `json:"schemaVersion"`
	MediaType     string          `json:"mediaType,omitempty"`
	Manifests     []v1.Descriptor `json:"manifests,omitempty"`
	Config        v1.Descriptor   `json:"config,omitzero"`
	Layers        []v1.Descriptor `json:"layers,omitzero"`
}

// load follows indexes from desc down to the image for arch, and reads its
// configuration. An empty arch prefers the host's.
func (image *Image) load(ctx context.Context, desc v1.Descriptor, arch api.Arch) error {
	for range maxIndexDepth {
		found, err := readDocument[manifest](ctx, image.blobs, desc)
		if err != nil {
			return err
		}
		if found.SchemaVersion != 2 {
			return errdefs.New(api.CodeUnsupported,
				"%s has a manifest of schema %d", image.name, found.SchemaVersion).
				WithHint("Convert it with `skopeo copy --format oci`.")
		}
		if found.Config.Digest != (v1.Hash{}) {
			image.Digest = desc.Digest.String()
			return image.configure(ctx, found, arch)
		}
		desc, err = image.pickPlatform(found.Manifests, arch)
		if err != nil {
			return err
		}
	}
	return errdefs.New(api.CodeLimitExceeded,
		"%s nests more than %d indexes", image.name, maxIndexDepth)
}

// configure takes the layers from a manifest, and reads and checks the configuration
// in whichever format it has.
func (image *Image) configure(ctx context.Context, found *manifest, arch api.Arch) (err error) {
	for _, desc := range found.Layers {
		if desc.Digest.Hex == "" || desc.Size < 0 || desc.Size > maxContentSize {
			return errDamaged("%s lists a layer without a digest or a valid size", image.name)
		}
		image.layers = append(image.layers, layer{Descriptor: desc, path: blobPath(desc.Digest)})
	}
	kind := found.Config.MediaType
	switch {
	case image.hasLayerOf(tartTypePrefix): // its configuration looks like a container's
		return image.configureTart(ctx, arch)
	case image.hasLayerOf(lumeTypePrefix):
		return errLumeImage(image.name)
	case kind == machineConfigType:
		image.machine, err = readDocument[machineConfig](ctx, image.blobs, found.Config)
		if err != nil {
			return err
		}
		return image.checkMachine(arch)
	case kind.IsConfig():
		image.container, err = readDocument[containerConfig](ctx, image.blobs, found.Config)
		if err != nil {
			return err
		}
		return image.checkContainer(arch)
	default:
		return errdefs.New(api.CodeUnsupported,
			"%s is an artifact of type %.100q, not an image", image.name, kind).
			WithHint("Name a container image, a Tart image, or a VM that Mirage pushed or exported.")
	}
}

func readDocument[T any](ctx context.Context, blobs blobSource, desc v1.Descriptor) (*T, error) {
	content, err := blobs.openDocument(ctx, desc)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return decodeDocument[T](verify(content, desc.Digest))
}

func decodeDocument[T any](content io.Reader) (*T, error) {
	data, err := io.ReadAll(io.LimitReader(content, maxDocumentSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxDocumentSize {
		return nil, errdefs.New(api.CodeLimitExceeded,
			"a manifest or a configuration may have at most %s", vm.FormatBytes(maxDocumentSize))
	}
	document := new(T)
	if err := json.Unmarshal(data, document); err != nil {
		return nil, errDamaged("a manifest or a configuration is malformed: %.200q", err)
	}
	return document, nil
}
