package oci_test

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// must is for the steps of a test's set-up, whose failure says nothing about Mirage.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantCode(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if !errdefs.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

// tarOf makes a tar from entries spelled NAME=CONTENT, NAME/ or NAME=>HARD-LINKED.
func tarOf(entries ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o755}
		if target, ok := strings.CutPrefix(content, ">"); ok {
			header.Typeflag, header.Linkname, content = tar.TypeLink, target, ""
		}
		header.Size = int64(len(content))
		check(w.WriteHeader(header))
		must(io.WriteString(w, content))
	}
	check(w.Close())
	return out.Bytes()
}

func layerOf(archive []byte, opts ...tarball.LayerOption) v1.Layer {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return must(tarball.LayerFromOpener(open, opts...))
}

func imageOf(arch api.Arch, config v1.Config, layers ...v1.Layer) v1.Image {
	file := &v1.ConfigFile{OS: "linux", Architecture: string(arch), Config: config}
	base := must(mutate.ConfigFile(empty.Image, file))
	return must(mutate.AppendLayers(base, layers...))
}

func simpleImage(entries ...string) v1.Image {
	return imageOf(vm.HostArch, v1.Config{}, layerOf(tarOf(entries...)))
}

func fileOf(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(path, content, 0o600))
	return path
}

// unpacked is an image on the disk.
type unpacked struct {
	vm.Bundle
	dir string
}

// unpack checks that a failure leaves nothing behind.
func unpack(t testing.TB, image *oci.Image, err error) (unpacked, error) {
	t.Helper()
	if err != nil {
		return unpacked{}, err
	}
	defer image.Close()
	dir := t.TempDir()
	bundle, err := image.Unpack(t.Context(), dir)
	if left := must(os.ReadDir(dir)); err != nil && len(left) > 0 {
		t.Errorf("a failed unpack left %v", left)
	}
	return unpacked{bundle, dir}, err
}

func importFile(t testing.TB, path string, choice oci.Selector) (unpacked, error) {
	t.Helper()
	image, err := oci.OpenArchive(t.Context(), path, t.TempDir(), choice)
	return unpack(t, image, err)
}

// wantFiles checks all the regular files of the disk, spelled as for tarOf.
func (u unpacked) wantFiles(t *testing.T, want ...string) {
	t.Helper()
	disk, out := filepath.Join(u.dir, u.Files.Disk), t.TempDir()
	for _, argv := range [][]string{
		{"/sbin/e2fsck", "-fn", disk},
		{"/sbin/debugfs", "-R", `rdump / "` + out + `"`, disk},
	} {
		if text, err := exec.CommandContext(t.Context(), argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", argv, err, text)
		}
	}
	var got []string
	check(filepath.WalkDir(out, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			got = append(got, path[len(out)+1:]+"="+string(must(os.ReadFile(path))))
		}
		return err
	}))
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("the disk holds %q, want %q", got, want)
	}
}

// mockRegistry is a registry on loopback whose answers a test can take over.
type mockRegistry struct {
	*httptest.Server
	cache string
	// fault reports whether it has answered.
	fault atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	// blobGets and blobPuts count the transfers of blobs.
	blobGets, blobPuts atomic.Int32
}

func newRegistry(t *testing.T, start func(*httptest.Server)) *mockRegistry {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	r := &mockRegistry{cache: t.TempDir()}
	r.heal()
	honest := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if (*r.fault.Load())(w, request) {
			return
		}
		if isBlob(request, http.MethodGet) {
			r.blobGets.Add(1)
		} else if isBlob(request, http.MethodPut) {
			r.blobPuts.Add(1)
		}
		honest.ServeHTTP(w, request)
	}))
	r.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(r.Server)
	t.Cleanup(r.Close)
	return r
}

func isBlob(request *http.Request, method string) bool {
	return request.Method == method && strings.Contains(request.URL.Path, "/blobs/")
}

func (r *mockRegistry) fail(fault func(http.ResponseWriter, *http.Request) bool) {
	r.fault.Store(&fault)
}
func (r *mockRegistry) heal()        { r.fail(func(http.ResponseWriter, *http.Request) bool { return false }) }
func (r *mockRegistry) host() string { return r.Listener.Addr().String() }

func (r *mockRegistry) ref(path string) oci.Reference {
	return must(oci.ParseReference(r.host() + "/" + path))
}

func (r *mockRegistry) publish(path string, image remote.Taggable) {
	check(remote.Push(must(name.ParseReference(r.host()+"/"+path)), image, remote.WithTransport(r.Client().Transport)))
}

func (r *mockRegistry) pull(t *testing.T, path string, arch api.Arch) (unpacked, error) {
	t.Helper()
	image, err := oci.Client{Cache: r.cache}.Find(t.Context(), r.ref(path), arch)
	return unpack(t, image, err)
}
