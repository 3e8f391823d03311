package oci_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestPullFlattensMixedLayers(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	config := v1.Config{
		User:       "1000",
		Env:        []string{"A=b"},
		WorkingDir: "/srv",
		Entrypoint: []string{"run"},
		Cmd:        []string{"it"},
	}
	r.publish("app:1", imageOf(vm.HostArch, config,
		static.NewLayer(
			tarOf("gone=1", "opt/old=1", "opt/sub/old=1", "first=linked", "no/entry/second=>first", "tree/a=1"),
			types.OCIUncompressedLayer),
		layerOf(tarOf(".wh.gone", "opt/new=2", "opt/.wh..wh..opq",
			".wh.tree", ".wh..wh.plnk/1=aufs", "no/.wh..", "no/entry/.wh...")),
		layerOf(tarOf(".wh.first", "same=3", ".wh.same"),
			tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)),
	))
	got := must(r.pull(t, "app:1", ""))
	got.wantFiles(t, "no/entry/second=linked", "opt/new=2", "same=3")
	want := vm.Process{
		User:       "1000",
		Env:        []string{"A=b"},
		Dir:        "/srv",
		Entrypoint: []string{"run"},
		Cmd:        []string{"it"},
	}
	if !reflect.DeepEqual(got.Config.Process, want) {
		t.Errorf("got %+v, want %+v", got.Config.Process, want)
	}

	r.blobGets.Store(0)
	must(r.pull(t, "app:1", ""))
	if n := r.blobGets.Load(); n != 1 {
		t.Errorf("a second pull fetched %d blobs, want only the configuration", n)
	}
}

func TestPullPicksThePlatform(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	index := func(platforms ...string) v1.ImageIndex {
		var index v1.ImageIndex = empty.Index
		for _, text := range platforms {
			platform := must(v1.ParsePlatform(text))
			image := imageOf(api.Arch(platform.Architecture), v1.Config{}, layerOf(tarOf("for="+text)))
			entry := v1.Descriptor{Platform: platform}
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: entry})
		}
		return index
	}
	r.publish("multi:1", index(
		"unknown/unknown", "windows/amd64", "linux/amd64/v3", "linux/arm/v7", "linux/arm64/v8", "linux/amd64"))
	must(r.pull(t, "multi:1", api.AMD64)).wantFiles(t, "for=linux/amd64")
	must(r.pull(t, "multi:1", api.ARM64)).wantFiles(t, "for=linux/arm64/v8")
	if got := must(r.pull(t, "multi:1", "")).Config.Arch; got != vm.HostArch {
		t.Errorf("without a choice got %s", got)
	}

	r.publish("other:1", index("linux/s390x"))
	_, err := r.pull(t, "other:1", "")
	wantCode(t, err, api.CodeUnsupported, "linux/s390x")
	r.publish("single:1", imageOf(api.ARM64, v1.Config{}))
	_, err = r.pull(t, "single:1", api.AMD64)
	wantCode(t, err, api.CodeUnsupported, "linux/arm64")
}

func TestPullFromAFaultyRegistry(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	blob := tarOf("file=content")
	layer := static.NewLayer(blob, types.OCIUncompressedLayer)
	r.publish("app:1", imageOf(vm.HostArch, v1.Config{}, layer))
	serveLayer := func(body []byte) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, request *http.Request) bool {
			if !strings.HasSuffix(request.URL.Path, must(layer.Digest()).Hex) {
				return false
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
			_, _ = w.Write(body)
			return true
		}
	}
	answer := func(status int) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, request *http.Request) bool {
			if strings.Contains(request.URL.Path, "/manifests/") {
				http.Error(w, `{"errors":[{"code":"X","message":"\u001b[2J"}]}`, status)
			}
			return strings.Contains(request.URL.Path, "/manifests/")
		}
	}
	for _, c := range []struct {
		name  string
		fault func(http.ResponseWriter, *http.Request) bool
		code  api.Code
		text  string
	}{
		{"half a blob", serveLayer(blob[:len(blob)/2]), api.CodeUnavailable, "unexpected EOF"},
		{"another blob", serveLayer(tarOf("file=CONTENT")), api.CodeCorrupt, "does not match"},
		{"too many requests", answer(http.StatusTooManyRequests), api.CodeUnavailable, "429"},
		{"no such tag", answer(http.StatusNotFound), api.CodeNotFound, `"\x1b[2J"`},
		{"private", answer(http.StatusForbidden), api.CodeDenied, "403"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r.fail(c.fault)
			_, err := r.pull(t, "app:1", "")
			wantCode(t, err, c.code, c.text)
			if cached := must(filepath.Glob(r.cache + "/*/blob")); len(cached) > 0 {
				t.Errorf("cached %v", cached)
			}
		})
	}
	r.heal()
	must(r.pull(t, "app:1", "")).wantFiles(t, "file=content")

	t.Run("a layer that rots in the cache", func(t *testing.T) {
		cached := must(filepath.Glob(r.cache + "/*/*"))[0]
		check(os.Remove(cached))
		check(os.WriteFile(cached, tarOf("file=CONTENT"), 0o600))
		_, err := r.pull(t, "app:1", "")
		wantCode(t, err, api.CodeCorrupt, "does not match")
		must(r.pull(t, "app:1", "")).wantFiles(t, "file=content")
	})

	r.Close()
	_, err := r.pull(t, "app:1", "")
	wantCode(t, err, api.CodeUnavailable, "refused")
}

func TestPullWithDockersSettings(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).StartTLS)
	r.publish("library/alpine:latest", simpleImage("file=private"))
	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		if user, password, _ := request.BasicAuth(); user == "ann" && password == "sesame" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	t.Setenv("MIRAGE_REGISTRY_MIRROR", r.URL)
	pull := func() (unpacked, error) {
		image, err := oci.Client{Cache: r.cache}.Find(t.Context(), must(oci.ParseReference("alpine")), "")
		return unpack(t, image, err)
	}
	docker := os.Getenv("DOCKER_CONFIG")

	_, err := pull()
	wantCode(t, err, api.CodeDenied, "cannot trust")

	certs := filepath.Join(docker, "certs.d", r.host())
	check(os.MkdirAll(certs, 0o700))
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate().Raw})
	check(os.WriteFile(filepath.Join(certs, "ca.crt"), authority, 0o600))
	_, err = pull()
	wantCode(t, err, api.CodeDenied, "401")

	check(os.WriteFile(filepath.Join(docker, "config.json"), []byte(`{"credsStore":"test"}`), 0o600))
	_, err = pull()
	wantCode(t, err, api.CodeDenied, "docker-credential-test")

	check(os.WriteFile(filepath.Join(docker, "docker-credential-test"),
		[]byte("#!/bin/sh\necho '{\"Username\":\"ann\",\"Secret\":\"sesame\"}'\n"), 0o700))
	t.Setenv("PATH", docker+":"+os.Getenv("PATH"))
	must(pull()).wantFiles(t, "file=private")
}

func TestReferences(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for text, want := range map[string]string{
		"alpine": "alpine:latest", "docker.io/library/python:3.12": "python:3.12", "owner/app": "owner/app:latest",
		"localhost:5000/app": "localhost:5000/app:latest",
		"ghcr.io/a/b:V1":     "ghcr.io/a/b:V1",
		"app:1" + digest:     "app" + digest,
		"Alpine":             "", "": "", "a b": "", "../app": "", "host.example/a/../b": "",
		"app:": "", "https://ghcr.io/a/b": "", "app@snapshot": "",
	} {
		if ref, err := oci.ParseReference(text); (err != nil) != (want == "") || err == nil && ref.String() != want {
			t.Errorf("%q: got %v, %v; want %q", text, ref, err, want)
		}
	}
}

func FuzzReference(f *testing.F) {
	f.Add("docker.io/a.b/c:1")
	f.Add("[::1]:5000/library/a/b")
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := oci.ParseReference(text)
		if err != nil || len(text) > 200 {
			return
		}
		again, err := oci.ParseReference(ref.String())
		if err != nil || again.String() != ref.String() || again.Registry() != ref.Registry() {
			t.Errorf("%q is spelled %q, which reads as %v, %v", text, ref, again, err)
		}
	})
}
