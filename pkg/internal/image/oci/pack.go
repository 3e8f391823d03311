package oci

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Packer writes one image to a registry or to a file.
type Packer struct {
	sink
	// scratch is the folder in which a blob waits until its digest is known.
	scratch string
	// layerSize replaces the constant of that name in tests.
	layerSize int64
}

// sink is where a Packer puts an image: a registry or a tar.
type sink interface {
	// putBlob may be called from several goroutines.
	putBlob(ctx context.Context, desc v1.Descriptor, content io.ReaderAt) error
	// putManifest comes last, and completes the image.
	putManifest(ctx context.Context, desc v1.Descriptor, content []byte) error
	io.Closer
}

// Packed describes an image that was written.
type Packed struct {
	Digest string
	// Size counts the compressed content.
	Size int64
}

func digestOf(sum hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}
}

// pendingBlob is a blob that waits in a file until its digest is known.
type pendingBlob struct {
	file     *os.File
	buffered *bufio.Writer
	sum      hash.Hash
	size     int64
}

func newPendingBlob(scratch string) (*pendingBlob, error) {
	file, err := hostfs.CreateUnnamed(scratch)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, sum), bufferSize)
	return &pendingBlob{file: file, buffered: buffered, sum: sum}, nil
}

func (b *pendingBlob) Write(data []byte) (int, error) {
	n, err := b.buffered.Write(data)
	b.size += int64(n)
	return n, err
}

// storeBlob sends a blob that is complete.
func (p *Packer) storeBlob(
	ctx context.Context, kind types.MediaType, blob *pendingBlob,
) (v1.Descriptor, error) {
	if err := blob.buffered.Flush(); err != nil {
		return v1.Descriptor{}, err
	}
	desc := v1.Descriptor{MediaType: kind, Digest: digestOf(blob.sum), Size: blob.size}
	return desc, p.putBlob(ctx, desc, blob.file)
}

// writeBlob stores what write produces.
func (p *Packer) writeBlob(
	ctx context.Context, kind types.MediaType, write func(io.Writer) error,
) (v1.Descriptor, error) {
	blob, err := newPendingBlob(p.scratch)
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer blob.file.Close()
	if err := write(blob); err != nil {
		return v1.Descriptor{}, err
	}
	return p.storeBlob(ctx, kind, blob)
}

// storeManifest completes an image with its configuration and its manifest.
func storeManifest[Config any](
	ctx context.Context, p *Packer, kind types.MediaType, config Config, layers []v1.Descriptor,
) (Packed, error) {
	configDesc, err := p.writeBlob(ctx, kind, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(config)
	})
	if err != nil {
		return Packed{}, err
	}
	content, err := json.Marshal(manifest{
		SchemaVersion: 2,
		MediaType:     string(types.OCIManifestSchema1),
		Config:        configDesc,
		Layers:        layers,
	})
	if err != nil {
		return Packed{}, err
	}
	sum := sha256.New()
	sum.Write(content)
	desc := v1.Descriptor{
		MediaType: types.OCIManifestSchema1,
		Digest:    digestOf(sum),
		Size:      int64(len(content)),
	}
	packed := Packed{Digest: desc.Digest.String()}
	for _, l := range layers {
		packed.Size += l.Size
	}
	return packed, p.putManifest(ctx, desc, content)
}

// Machine writes the disks of the bundle in dir, which must not change meanwhile. The
// parts of its root disk outside keep become zeros. Its memory, kernel and installer are
// left out.
func (p *Packer) Machine(
	ctx context.Context, dir string, bundle vm.Bundle, keep byterange.Set,
) (Packed, error) {
	config := machineConfigOf(bundle)
	layers, size, err := p.storeDisk(ctx, diskChunkType, filepath.Join(dir, bundle.Files.Disk), keep)
	if err != nil {
		return Packed{}, err
	}
	config.DiskSize = size
	if bundle.Files.NVRAM != "" {
		path := filepath.Join(dir, bundle.Files.NVRAM)
		everything := byterange.Set{{End: math.MaxInt64}}
		chunks, size, err := p.storeDisk(ctx, nvramChunkType, path, everything)
		if err != nil {
			return Packed{}, err
		}
		config.NVRAMSize = size
		layers = append(layers, chunks...)
	}
	return storeManifest(ctx, p, machineConfigType, config, layers)
}

// storeDisk stores the chunks of a disk, and returns them with the disk's size. The list
// is never nil, because a manifest needs the field "layers" even if the disk is all zeros.
func (p *Packer) storeDisk(
	ctx context.Context, kind types.MediaType, path string, keep byterange.Set,
) ([]v1.Descriptor, int64, error) {
	reader, err := disk.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer reader.Close()
	data, err := reader.Data()
	if err != nil {
		return nil, 0, err
	}
	chunks := chunksOf(data.Intersect(keep))
	masked := byterange.Masked{Source: reader, Keep: keep}
	var total int64
	for _, blocks := range chunks {
		total += int64(len(blocks)) * chunkBlock
	}
	step := progress.Begin(ctx, "Packing the disk", total)
	defer step.End()

	stored := make([]v1.Descriptor, len(chunks))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransfers)
	for i, blocks := range chunks {
		group.Go(func() (err error) {
			defer panics.Recover(&err)
			stored[i], err = p.writeBlob(ctx, kind, func(w io.Writer) error {
				content := io.NewSectionReader(masked, 0, reader.Size())
				return writeChunk(ctx, w, content, blocks, step.Add)
			})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, 0, err
	}
	return stored, reader.Size(), nil
}

// Container writes a container image, in as many layers as its size calls for. withRoot
// must call read with a tar of the file system. That tar may come from a guest, and is
// not trusted.
func (p *Packer) Container(
	ctx context.Context, config vm.Config, created time.Time,
	withRoot func(read func(io.Reader) error) error,
) (Packed, error) {
	step := progress.Begin(ctx, "Packing the file system", 0)
	parts := newSplitter(p.scratch, cmp.Or(p.layerSize, layerSize), step)
	defer parts.discard()
	err := withRoot(func(archive io.Reader) error {
		return parts.split(archive, int64(config.DiskMB)<<20)
	})
	step.End()
	if err != nil {
		return Packed{}, err
	}
	file := containerConfigOf(config, created)
	history := v1.History{Created: file.Created, CreatedBy: "mirage image push"}
	var layers []v1.Descriptor
	for _, l := range parts.layers {
		desc, err := p.storeBlob(ctx, types.OCILayer, l.pendingBlob)
		if err != nil {
			return Packed{}, explainLargeLayer(err, l.size, parts.layerSize)
		}
		layers = append(layers, desc)
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, digestOf(l.diffID))
		file.History = append(file.History, history)
	}
	return storeManifest(ctx, p, types.OCIConfigJSON, file, layers)
}

// explainLargeLayer names the way out when a registry fails at a layer that is far above
// the usual size, as one with a huge file is.
func explainLargeLayer(err error, size, usual int64) error {
	byRegistry := errdefs.Is(err, api.CodeUnavailable) || errdefs.Is(err, api.CodeUnsupported) ||
		errdefs.Is(err, api.CodeDenied)
	if !byRegistry || size < 2*usual {
		return err
	}
	cause := errdefs.From(err)
	return cause.WithHint("%s This layer has %s, and registries limit a layer's size and time. "+
		"With --disk (disk) the image goes in small chunks, though only Mirage can run it then.",
		cause.Hint, vm.FormatBytes(size))
}
