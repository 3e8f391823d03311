package oci

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"hash"
	"hash/maphash"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
)

const (
	// layerSize is the compressed size at which a new layer begins. Registries limit a
	// layer: GitHub's to 10 GB, and to 10 minutes, which is this much at 7 Mbit/s.
	layerSize = 512 << 20
	// maxPushedLayers leaves room for more under Docker's limit of about 125.
	maxPushedLayers = 100
	// maxFolderHeaders bounds the bytes that are held of the folders above an entry.
	maxFolderHeaders = 8 << 20
)

// splitter distributes the entries of a root tar among layers, each of which can be unpacked
// by itself, as Docker does it. So a layer repeats the folders above its entries, and a
// hard link goes into the layer of its target. That is why all layers stay open until the end.
type splitter struct {
	scratch   string
	layerSize int64
	// progress is given the uncompressed bytes.
	progress io.Writer

	layers []*openLayer
	// isEmpty says that the tar has had no entry.
	isEmpty bool
	// folders are those above the next entry, outermost first.
	folders []*parentFolder
	// layerOf says which layer has a file. To save memory it goes by a hash of the name,
	// and leaves out the first layer.
	layerOf map[uint64]uint8
	seed    maphash.Seed
}

// openLayer is a layer that is being written.
type openLayer struct {
	*pendingBlob
	compressed *gzip.Writer
	tar        *tar.Writer
	diffID     hash.Hash
}

// parentFolder is a folder whose header may have to be repeated in a later layer.
type parentFolder struct {
	header *tar.Header
	// headerBytes counts the bytes of this header and of those above it.
	headerBytes int64
	// layers are those that have it already.
	layers []int
}

func newSplitter(scratch string, layerSize int64, progress io.Writer) *splitter {
	return &splitter{
		scratch:   scratch,
		layerSize: layerSize,
		progress:  progress,
		isEmpty:   true,
		layerOf:   map[uint64]uint8{},
		seed:      maphash.MakeSeed(),
	}
}

// split writes a tar anew, so that what is published is well-formed and holds at most
// limit bytes of content.
func (s *splitter) split(root io.Reader, limit int64) error {
	if err := s.addLayer(); err != nil {
		return err
	}
	reader := tar.NewReader(root)
	for range ext4.MaxEntries {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return s.endLayers()
		}
		if err != nil {
			return classifyDecodeError(err)
		}
		limit -= recordsSize(header)
		if header.Size > limit {
			break
		}
		limit -= max(header.Size, 0)
		if err := s.add(header, reader); err != nil {
			return classifyDecodeError(err)
		}
	}
	return errdefs.New(api.CodeLimitExceeded,
		"the files are larger than their disk, as sparse files can be, or more than %d",
		ext4.MaxEntries).
		WithHint("Push the disk itself, with --disk (disk).")
}

func recordsSize(header *tar.Header) (size int64) {
	for key, value := range header.PAXRecords {
		size += int64(len(key) + len(value))
	}
	return size
}

func (s *splitter) add(header *tar.Header, content io.Reader) error {
	index, err := s.chooseLayer(header)
	if err != nil {
		return err
	}
	s.isEmpty = false
	out := s.layers[index].tar
	s.leaveFolders(header.Name)
	for _, above := range s.folders {
		if slices.Contains(above.layers, index) {
			continue
		}
		if err := out.WriteHeader(above.header); err != nil {
			return err
		}
		above.layers = append(above.layers, index)
	}
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return s.enterFolder(header, index)
	}
	if index > 0 {
		s.layerOf[s.nameHash(header.Name)] = uint8(index)
	}
	_, err = io.Copy(out, content)
	return err
}

func (s *splitter) chooseLayer(header *tar.Header) (int, error) {
	if header.Typeflag == tar.TypeLink {
		return int(s.layerOf[s.nameHash(header.Linkname)]), nil
	}
	last := len(s.layers) - 1
	if s.layers[last].size < s.layerSize || len(s.layers) == maxPushedLayers {
		return last, nil
	}
	return last + 1, s.addLayer()
}

func (s *splitter) nameHash(name string) uint64 { return maphash.String(s.seed, path.Clean("/"+name)) }

// leaveFolders forgets the folders that are not above name. A tar lists a folder's
// content right after it.
func (s *splitter) leaveFolders(name string) {
	name = path.Clean("/" + name)
	for len(s.folders) > 0 {
		last := len(s.folders) - 1
		dir := path.Clean("/" + s.folders[last].header.Name)
		if strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/") {
			return
		}
		s.folders = slices.Delete(s.folders, last, last+1)
	}
}

func (s *splitter) enterFolder(header *tar.Header, index int) error {
	const blockSize = 512
	headerBytes := blockSize + recordsSize(header) + int64(len(header.Name)+len(header.Linkname))
	if len(s.folders) > 0 {
		headerBytes += s.folders[len(s.folders)-1].headerBytes
	}
	if headerBytes > maxFolderHeaders {
		return errdefs.New(api.CodeLimitExceeded,
			"the folders above %.200q are nested too deep", header.Name).
			WithHint("Push the disk itself, with --disk (disk).")
	}
	s.folders = append(s.folders, &parentFolder{
		header:      header,
		headerBytes: headerBytes,
		layers:      []int{index},
	})
	return nil
}

func (s *splitter) addLayer() error {
	blob, err := newPendingBlob(s.scratch)
	if err != nil {
		return err
	}
	l := &openLayer{pendingBlob: blob, compressed: gzip.NewWriter(blob), diffID: sha256.New()}
	l.tar = tar.NewWriter(io.MultiWriter(l.compressed, l.diffID, s.progress))
	s.layers = append(s.layers, l)
	return nil
}

func (s *splitter) endLayers() error {
	for _, l := range s.layers {
		if err := l.tar.Close(); err != nil {
			return err
		}
		if err := l.compressed.Close(); err != nil {
			return err
		}
	}
	return nil
}

// discard frees the room that the layers take.
func (s *splitter) discard() {
	for _, l := range s.layers {
		_ = l.file.Close()
	}
}
