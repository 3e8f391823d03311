package oci_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
)

func importStream(t *testing.T, stream io.Reader) (unpacked, error) {
	image, err := oci.OpenStream(t.Context(), stream, "the pipe", t.TempDir(), oci.Selector{})
	return unpack(t, image, err)
}

func TestImportOfAStream(t *testing.T) {
	var saved bytes.Buffer
	check(tarball.Write(must(name.NewTag("host.test/app:one")), simpleImage("a=1"), &saved))
	for _, content := range [][]byte{saved.Bytes(), tarOf("a=1")} {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		must(packer.Write(content))
		check(packer.Close())
		must(importStream(t, iotest.OneByteReader(bytes.NewReader(content)))).wantFiles(t, "a=1")
		must(importStream(t, &packed)).wantFiles(t, "a=1")
	}

	_, err := importStream(t, bytes.NewReader(nil))
	wantCode(t, err, api.CodeInvalidArgument, "the pipe: it is empty")
	_, err = importStream(t, io.MultiReader(bytes.NewReader([]byte("no tar")), rand.Reader))
	wantCode(t, err, api.CodeInvalidArgument, "not an OCI layout")
	_, err = importStream(t, bytes.NewReader(saved.Bytes()[:saved.Len()/2]))
	wantCode(t, err, api.CodeCorrupt, "")
}

func TestASilentStreamCanBeCancelled(t *testing.T) {
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := oci.OpenStream(ctx, silent, "the pipe", t.TempDir(), oci.Selector{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestImportOfWhatDocker25SavesWithoutATag(t *testing.T) {
	image := simpleImage("a=1")
	blob := func(digest v1.Hash) string { return "blobs/sha256/" + digest.Hex }
	dockerIndex := []struct {
		Config   string
		RepoTags []string
		Layers   []string
	}{{
		Config: blob(must(image.ConfigName())),
		Layers: []string{blob(must(must(image.Layers())[0].Digest()))},
	}}
	for _, manifests := range []string{`,"manifests":null`, `,"manifests":[]`, ""} {
		dir := layoutOf(t, map[string]v1.Image{"dropped": image})
		check(os.WriteFile(filepath.Join(dir, "index.json"), []byte(`{"schemaVersion":2`+manifests+`}`), 0o644))
		check(os.WriteFile(filepath.Join(dir, "manifest.json"), must(json.Marshal(dockerIndex)), 0o644))
		must(importFile(t, dir, oci.Selector{})).wantFiles(t, "a=1")
	}
}
