package oci_test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const smallLayer = 4 << 10

// pushRoot pushes a root tar as app:1, in layers of smallLayer.
func (r *mockRegistry) pushRoot(t *testing.T, root []byte) error {
	packer := must(oci.Client{}.ToRegistry(t.Context(), r.ref("app:1"), t.TempDir()))
	defer packer.Close()
	packer.SetLayerSize(smallLayer)
	config := vm.Config{Hardware: vm.Hardware{Arch: vm.HostArch, DiskMB: 64}}
	_, err := packer.Container(t.Context(), config, time.Unix(0, 0), func(read func(io.Reader) error) error {
		return read(bytes.NewReader(root))
	})
	return err
}

// filling returns a file's content that fills a layer, though the compressor holds some back.
func filling() string {
	data := make([]byte, 100<<10)
	must(rand.Read(data))
	return fmt.Sprintf("%x", data)
}

// wantStandalone checks that a layer has the folders above each entry, and the target of each link.
func wantStandalone(t *testing.T, layer v1.Layer) {
	t.Helper()
	content := must(layer.Uncompressed())
	defer content.Close()
	has := map[string]bool{}
	for entries := tar.NewReader(content); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		entry := path.Clean(header.Name)
		if has[entry] {
			t.Errorf("a layer has %s twice", entry)
		}
		has[entry] = true
		if !has[path.Dir(entry)] || header.Typeflag == tar.TypeLink && !has[header.Linkname] {
			t.Errorf("%s lacks its folder or its target in a layer of %v", entry, has)
		}
	}
}

func TestALargeRootIsPushedInLayersThatStandAlone(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	one, two := filling(), filling()
	check(r.pushRoot(t, tarOf("./", "a/", "a/b/", "a/b/one="+one, "a/b/two="+two, "a/small=3",
		"ab/", "ab/first=>a/b/one", "ab/last=4", "ab/second=>a/b/two", "ab/third=>a/small")))

	image := must(remote.Image(must(name.ParseReference(r.host() + "/app:1"))))
	layers, history := must(image.Layers()), must(image.ConfigFile()).History
	if len(layers) != 3 || len(history) != 3 {
		t.Errorf("there are %d layers and %d steps of history", len(layers), len(history))
	}
	for _, layer := range layers {
		wantStandalone(t, layer)
	}
	must(r.pull(t, "app:1", "")).wantFiles(t, "a/b/one="+one, "a/b/two="+two, "a/small=3",
		"ab/first="+one, "ab/last=4", "ab/second="+two, "ab/third=3")

	dir := t.TempDir()
	output(nil, "skopeo", "--insecure-policy", "copy", "--src-tls-verify=false",
		"docker://"+r.host()+"/app:1", "oci:"+dir+"/image:1")
	output(nil, "umoci", "unpack", "--rootless", "--image", dir+"/image:1", dir+"/bundle")
	stat := func(name string) os.FileInfo { return must(os.Stat(filepath.Join(dir, "bundle/rootfs", name))) }
	if !os.SameFile(stat("a/b/one"), stat("ab/first")) || !os.SameFile(stat("a/b/two"), stat("ab/second")) {
		t.Error("umoci lost a hard link")
	}
}

func TestAPushThatFailsAtAHugeFileSuggestsTheDisk(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		if request.Method != http.MethodPatch {
			return false
		}
		body := must(io.ReadAll(request.Body))
		request.Body = io.NopCloser(bytes.NewReader(body))
		if len(body) > smallLayer {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return len(body) > smallLayer
	})
	wantHint(t, r.pushRoot(t, tarOf("huge="+filling())), "--disk")
}

func TestAPushRefusesFoldersWithoutEnd(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	var folders []string
	for depth := range 30 {
		folders = append(folders, strings.Repeat(strings.Repeat("x", 20<<10)+"/", depth+1))
	}
	wantCode(t, r.pushRoot(t, tarOf(folders...)), api.CodeLimitExceeded, "nested too deep")
}
