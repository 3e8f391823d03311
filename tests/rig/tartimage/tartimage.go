// Package tartimage makes VMs in Tart's formats for tests: the folder that Tart
// keeps, and the OCI image that it pushes.
package tartimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/pierrec/lz4/v4"

	"github.com/mirage/mirage/tests/rig"
)

// The layers' types and annotations.
const (
	ConfigType types.MediaType = "application/vnd.cirruslabs.tart.config.v1"
	DiskType   types.MediaType = "application/vnd.cirruslabs.tart.disk.v2"
	NVRAMType  types.MediaType = "application/vnd.cirruslabs.tart.nvram.v1"

	SizeAnnotation   = "org.cirruslabs.tart.uncompressed-size"
	DigestAnnotation = "org.cirruslabs.tart.uncompressed-content-digest"
)

// ChunkSize is how much of a disk Tart puts in one layer.
const ChunkSize = 512 << 20

// VM is the three files of a VM.
type VM struct {
	Config string
	// Disk is a path.
	Disk  string
	NVRAM []byte
}

// LinuxConfig returns the config.json of a Linux VM.
func LinuxConfig(arch string) string {
	return fmt.Sprintf(`{"version": 1, "os": "linux", "arch": %q, "cpuCount": 1, "cpuCountMin": 1,
		"memorySize": 536870912, "memorySizeMin": 536870912, "macAddress": "7a:65:e4:3f:b2:01",
		"display": {"width": 1024, "height": 768}, "diskFormat": "raw"}`, arch)
}

// Folder writes the VM as Tart keeps it, and returns the folder.
func (v VM) Folder(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	rig.Must(t, os.Mkdir(dir, 0o700))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(v.Config), 0o600))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "nvram.bin"), v.NVRAM, 0o600))
	rig.Must(t, exec.CommandContext(t.Context(), "cp", "--sparse=always", v.Disk, filepath.Join(dir, "disk.img")).Run())
	return dir
}

// Layers returns the VM's layers: the configuration, the disk's chunks, and the NVRAM.
func (v VM) Layers(t testing.TB, chunkSize int) []mutate.Addendum {
	t.Helper()
	disk, err := os.Open(v.Disk)
	rig.Must(t, err)
	defer disk.Close()
	layers := []mutate.Addendum{{Layer: static.NewLayer([]byte(v.Config), ConfigType)}}
	buffer := make([]byte, chunkSize)
	for {
		n, err := io.ReadFull(disk, buffer)
		if n == 0 && errors.Is(err, io.EOF) {
			break
		}
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			rig.Must(t, err)
		}
		layers = append(layers, Chunk(t, buffer[:n], Compress(t, buffer[:n])))
	}
	return append(layers, mutate.Addendum{Layer: static.NewLayer(v.NVRAM, NVRAMType)})
}

// Chunk returns a disk layer that has blob, and that claims to decode to content.
func Chunk(t testing.TB, content, blob []byte) mutate.Addendum {
	t.Helper()
	digest, size, err := v1.SHA256(bytes.NewReader(content))
	rig.Must(t, err)
	return mutate.Addendum{
		Layer:       static.NewLayer(blob, DiskType),
		Annotations: map[string]string{SizeAnnotation: strconv.FormatInt(size, 10), DigestAnnotation: digest.String()},
	}
}

// Image returns an image of the layers, whose manifest and configuration have the
// types of a container image, as Tart's do.
func Image(t testing.TB, layers []mutate.Addendum) v1.Image {
	t.Helper()
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.Append(base, layers...)
	rig.Must(t, err)
	return image
}

// Compress returns content as LZ4 in Apple's framing. A block begins with "bv41" if it is
// compressed and "bv4-" if it is not, and "bv4$" ends the stream.
func Compress(t testing.TB, content []byte) []byte {
	t.Helper()
	const blockSize = 64 << 10
	var (
		stream     []byte
		compressor lz4.Compressor
	)
	encoded := make([]byte, lz4.CompressBlockBound(blockSize))
	for block := range slices.Chunk(content, blockSize) {
		n, err := compressor.CompressBlock(block, encoded)
		rig.Must(t, err)
		if n >= len(block) {
			stream = binary.LittleEndian.AppendUint32(append(stream, "bv4-"...), uint32(len(block)))
			stream = append(stream, block...)
			continue
		}
		stream = binary.LittleEndian.AppendUint32(append(stream, "bv41"...), uint32(len(block)))
		stream = binary.LittleEndian.AppendUint32(stream, uint32(n))
		stream = append(stream, encoded[:n]...)
	}
	return append(stream, "bv4$"...)
}
