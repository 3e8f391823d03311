package oci

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// ToArchive returns a Packer that writes an OCI layout as a tar, whose one image
// has the given tag.
func ToArchive(out io.Writer, tag, scratch string) *Packer {
	return &Packer{sink: &archiveSink{tar: tar.NewWriter(out), tag: tag}, scratch: scratch}
}

type archiveSink struct {
	tag string

	mu  sync.Mutex
	tar *tar.Writer
}

func (s *archiveSink) put(name string, size int64, content io.Reader) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644}); err != nil {
		return err
	}
	_, err := io.Copy(s.tar, content)
	return err
}

func (s *archiveSink) putBlob(_ context.Context, desc v1.Descriptor, content io.ReaderAt) error {
	return s.put(blobPath(desc.Digest), desc.Size, io.NewSectionReader(content, 0, desc.Size))
}

func (s *archiveSink) putManifest(_ context.Context, desc v1.Descriptor, content []byte) error {
	desc.Annotations = map[string]string{tagAnnotation: s.tag}
	index, err := json.Marshal(manifest{
		SchemaVersion: 2,
		MediaType:     string(types.OCIImageIndex),
		Manifests:     []v1.Descriptor{desc},
	})
	if err != nil {
		return err
	}
	if err := s.putBytes(blobPath(desc.Digest), content); err != nil {
		return err
	}
	if err := s.putBytes("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)); err != nil {
		return err
	}
	if err := s.putBytes(layoutIndex, index); err != nil {
		return err
	}
	return s.tar.Close()
}

func (s *archiveSink) putBytes(name string, content []byte) error {
	return s.put(name, int64(len(content)), bytes.NewReader(content))
}

// Close has nothing to release: the caller owns the file.
func (s *archiveSink) Close() error { return nil }
