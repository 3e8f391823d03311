package oci

import (
	"context"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// ToRegistry returns a Packer that pushes to ref. Blobs that the registry has
// are not sent, so a push that is repeated carries on where it stopped.
func (c Client) ToRegistry(ctx context.Context, ref Reference, scratch string) (*Packer, error) {
	if ref.Pinned() {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"%s names a digest, which only the content can decide", ref).
			WithHint("Push to a tag.")
	}
	endpoint, err := c.pushEndpoint(ref)
	if err != nil {
		return nil, err
	}
	pusher, err := newCheckedPusher(ctx, endpoint)
	if err != nil {
		_ = endpoint.Close()
		return nil, endpoint.explain(ctx, err)
	}
	return &Packer{sink: registrySink{endpoint: endpoint, pusher: pusher}, scratch: scratch}, nil
}

// newCheckedPusher uploads OCI's empty blob as a trial, so that a registry which refuses
// pushes says so before minutes of packing.
func newCheckedPusher(ctx context.Context, endpoint *endpoint) (*remote.Pusher, error) {
	pusher, err := remote.NewPusher(endpoint.options()...)
	if err != nil {
		return nil, err
	}
	empty := static.NewLayer([]byte("{}"), "application/vnd.oci.empty.v1+json")
	if err := pusher.Upload(ctx, endpoint.target.Context(), empty); err != nil {
		return nil, err
	}
	return pusher, nil
}

type registrySink struct {
	*endpoint
	pusher *remote.Pusher
}

func (s registrySink) putBlob(ctx context.Context, desc v1.Descriptor, content io.ReaderAt) error {
	blob := outgoingBlob{desc: desc, content: content, sent: io.Discard}
	if desc.MediaType == types.OCILayer { // chunks are counted as they are packed
		step := progress.Begin(ctx, "Pushing "+s.ref.String(), desc.Size)
		defer step.End()
		blob.sent = step
	}
	layer, err := partial.CompressedToLayer(blob)
	if err != nil {
		return err
	}
	return s.explain(ctx, s.pusher.Upload(ctx, s.target.Context(), layer))
}

func (s registrySink) putManifest(ctx context.Context, desc v1.Descriptor, content []byte) error {
	err := s.pusher.Put(ctx, s.target, &remote.Descriptor{Descriptor: desc, Manifest: content})
	return s.explain(ctx, err)
}

// outgoingBlob is a blob as the library wants it.
type outgoingBlob struct {
	desc    v1.Descriptor
	content io.ReaderAt
	sent    io.Writer
}

func (o outgoingBlob) Digest() (v1.Hash, error)            { return o.desc.Digest, nil }
func (o outgoingBlob) Size() (int64, error)                { return o.desc.Size, nil }
func (o outgoingBlob) MediaType() (types.MediaType, error) { return o.desc.MediaType, nil }

func (o outgoingBlob) Compressed() (io.ReadCloser, error) {
	return io.NopCloser(io.TeeReader(io.NewSectionReader(o.content, 0, o.desc.Size), o.sent)), nil
}
