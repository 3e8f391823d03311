package oci

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"math"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/disk"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/ext4"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Packer writes one image to a registry or to a file.
type Packer struct {
	sink
	// scratch is the folder in which a blob waits until its digest is known.
	scratch string
}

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

// blob stores what write produces.
func (p *Packer) blob(ctx context.Context, kind types.MediaType, write func(io.Writer) error) (v1.Descriptor, error) {
	desc := v1.Descriptor{MediaType: kind}
	file, err := hostfs.Unnamed(p.scratch)
	if err != nil {
		return desc, err
	}
	defer file.Close()
	sum := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(file, sum), bufferSize)
	if err := write(buffered); err != nil {
		return desc, err
	}
	if err := buffered.Flush(); err != nil {
		return desc, err
	}
	desc.Digest = digestOf(sum)
	if desc.Size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return desc, err
	}
	return desc, p.putBlob(ctx, desc, file)
}

// finish stores the configuration and the manifest.
func finish[Config any](ctx context.Context, p *Packer, kind types.MediaType, config Config, layers []v1.Descriptor) (packed Packed, err error) {
	image := manifest{SchemaVersion: 2, MediaType: string(types.OCIManifestSchema1), Layers: layers}
	if image.Config, err = p.blob(ctx, kind, func(w io.Writer) error { return json.NewEncoder(w).Encode(config) }); err != nil {
		return packed, err
	}
	content, err := json.Marshal(image)
	if err != nil {
		return packed, err
	}
	sum := sha256.New()
	sum.Write(content)
	desc := v1.Descriptor{MediaType: types.OCIManifestSchema1, Digest: digestOf(sum), Size: int64(len(content))}
	packed.Digest = desc.Digest.String()
	for _, l := range layers {
		packed.Size += l.Size
	}
	return packed, p.putManifest(ctx, desc, content)
}

// Machine writes the disks of the bundle in dir, which must not change meanwhile. What
// is not in keep of its root disk becomes zeros. Its memory, kernel and installer stay behind.
func (p *Packer) Machine(ctx context.Context, dir string, bundle vm.Bundle, keep byterange.Set) (packed Packed, err error) {
	config, layers := machineConfigOf(bundle), []v1.Descriptor{}
	if config.DiskSize, err = p.chunks(ctx, diskChunkType, filepath.Join(dir, bundle.Files.Disk), keep, &layers); err != nil {
		return packed, err
	}
	if bundle.Files.NVRAM != "" {
		all := byterange.Set{{End: math.MaxInt64}}
		if config.NVRAMSize, err = p.chunks(ctx, nvramChunkType, filepath.Join(dir, bundle.Files.NVRAM), all, &layers); err != nil {
			return packed, err
		}
	}
	return finish(ctx, p, machineConfigType, config, layers)
}

// chunks stores a disk, appends its chunks to layers and returns its size.
func (p *Packer) chunks(ctx context.Context, kind types.MediaType, path string, keep byterange.Set, layers *[]v1.Descriptor) (int64, error) {
	reader, err := disk.Open(path)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	data, err := reader.Data()
	if err != nil {
		return 0, err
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
	group.SetLimit(transfers)
	for i, blocks := range chunks {
		group.Go(func() (err error) {
			defer panics.Recover(&err)
			stored[i], err = p.blob(ctx, kind, func(w io.Writer) error {
				return writeChunk(ctx, w, io.NewSectionReader(masked, 0, reader.Size()), blocks, step.Add)
			})
			return err
		})
	}
	err = group.Wait()
	*layers = append(*layers, stored...)
	return reader.Size(), err
}

// Container writes a container image of one layer. root calls its argument with
// a tar of the file system, which may come from a guest.
func (p *Packer) Container(ctx context.Context, config vm.Config, created time.Time, root func(read func(io.Reader) error) error) (Packed, error) {
	diffID := sha256.New()
	desc, err := p.blob(ctx, types.OCILayer, func(w io.Writer) error {
		step := progress.Begin(ctx, "Packing the file system", 0)
		defer step.End()
		compressed := gzip.NewWriter(w)
		err := root(func(archive io.Reader) error {
			return copyTar(io.MultiWriter(compressed, diffID, step), archive, int64(config.DiskMB)<<20)
		})
		return errors.Join(err, compressed.Close())
	})
	if err != nil {
		return Packed{}, err
	}
	process := config.Process
	file := v1.ConfigFile{
		OS: "linux", Architecture: string(config.Arch), Created: v1.Time{Time: created},
		Config:  v1.Config{User: process.User, Env: process.Env, WorkingDir: process.Dir, Entrypoint: process.Entrypoint, Cmd: process.Cmd},
		RootFS:  v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{digestOf(diffID)}},
		History: []v1.History{{Created: v1.Time{Time: created}, CreatedBy: "mirage image push"}},
	}
	if config.Init != "" {
		file.Config.Labels = map[string]string{initLabel: config.Init}
	}
	return finish(ctx, p, types.OCIConfigJSON, file, []v1.Descriptor{desc})
}

// copyTar writes a tar anew, so that what is published is well-formed and holds
// at most limit bytes of content.
func copyTar(out io.Writer, in io.Reader, limit int64) error {
	reader, writer := tar.NewReader(in), tar.NewWriter(out)
	for range ext4.MaxEntries {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return writer.Close()
		} else if err != nil {
			return malformed(err)
		}
		cost := max(header.Size, 0)
		for key, value := range header.PAXRecords {
			limit -= int64(len(key) + len(value))
		}
		if cost > limit {
			break
		}
		limit -= cost
		if err := writer.WriteHeader(header); err != nil {
			return malformed(err)
		}
		if _, err := io.Copy(writer, reader); err != nil {
			return malformed(err)
		}
	}
	return errdefs.New(errdefs.LimitExceeded, "the files are larger than their disk, as sparse files can be, or more than %d", ext4.MaxEntries).
		WithHint("Push the disk itself, with --disk (disk).")
}
