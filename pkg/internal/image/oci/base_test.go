package oci_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// dockerBase has Docker's media types.
func dockerBase() v1.Image {
	return imageOf(vm.HostArch, v1.Config{}, layerOf(tarOf("a=1", "b=1")), layerOf(tarOf("c=1")))
}

// pulledBase publishes dockerBase, and pulls it into the registry's cache.
func pulledBase(t *testing.T, origin *mockRegistry) vm.BuildBase {
	origin.publish("base:1", dockerBase())
	image := must(oci.Client{Cache: origin.cache}.Find(t.Context(), origin.ref("base:1"), ""))
	must(unpack(t, image, nil))
	return vm.BuildBase{
		Origin: origin.ref("base:1").String(), Pulled: true, Digest: image.Digest, Layering: image.Layering(),
	}
}

// pushOn pushes app:1, which is a base and some changes.
func pushOn(t *testing.T, target *mockRegistry, cache string, base vm.BuildBase, changes ...string) (v1.Image, error) {
	client := oci.Client{Cache: cache}
	packer := must(client.ToRegistry(t.Context(), target.ref("app:1"), t.TempDir()))
	defer packer.Close()
	stored, err := packer.Base(t.Context(), client, base, vm.HostArch)
	if err != nil {
		return nil, err
	}
	instructions := []string{"COPY a /", "RUN make", "CMD app"}
	must(packer.ContainerOn(t.Context(), stored, instructions, fullConfig(), time.Now(), fromTar(tarOf(changes...))))
	return remote.Image(must(name.ParseReference(target.host() + "/app:1")))
}

// wantOnBase pushes an image, which must have the layers of dockerBase and one more.
func wantOnBase(t *testing.T, target *mockRegistry, cache string, base vm.BuildBase) {
	t.Helper()
	pushed := must(pushOn(t, target, cache, base, ".wh.a=", "d=2"))
	check(validate.Image(pushed))
	must(target.pull(t, "app:1", "")).wantFiles(t, "b=1", "c=1", "d=2")
	config := must(pushed.ConfigFile())
	if got := config.RootFS.DiffIDs; len(got) != 3 || !slices.Equal(got[:2], must(dockerBase().ConfigFile()).RootFS.DiffIDs) {
		t.Errorf("the diff ids are %v", got)
	}
	for i, l := range must(pushed.Manifest()).Layers {
		keepsDigest := i == 2 || base.Digest == "" || l.Digest == must(dockerBase().Manifest()).Layers[i].Digest
		if l.MediaType != types.OCILayer || !keepsDigest {
			t.Errorf("layer %d is %+v", i, l)
		}
	}
	var steps []string
	for _, step := range config.History {
		steps = append(steps, fmt.Sprint(step.CreatedBy, ":", step.EmptyLayer))
	}
	if got := strings.Join(steps, " "); got != ":false :false COPY a /:true RUN make:false CMD app:true" {
		t.Errorf("the history is %s", got)
	}
}

func wantBaseGone(t *testing.T, target *mockRegistry, base vm.BuildBase, reason string) {
	t.Helper()
	_, err := pushOn(t, target, t.TempDir(), base)
	if _, isGone := errors.AsType[oci.BaseGoneError](err); !isGone || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want a base that is gone with %q", err, reason)
	}
}

func emptyRegistry(t *testing.T) *mockRegistry { return newRegistry(t, (*httptest.Server).Start) }

func TestAPulledBaseComesFromTheNearestPlace(t *testing.T) {
	origin := emptyRegistry(t)
	base := pulledBase(t, origin)
	origin.publish("base:1", simpleImage("moved=1"))

	wantOnBase(t, emptyRegistry(t), t.TempDir(), base)
	older := base
	older.Layering = nil
	wantOnBase(t, emptyRegistry(t), t.TempDir(), older)
	check(os.WriteFile(filepath.Join(oci.CachedLayers(origin.cache)[0], "blob"), []byte("damaged"), 0o600))
	wantOnBase(t, emptyRegistry(t), origin.cache, base)

	origin.fail(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusNotFound)
		return true
	})
	target := emptyRegistry(t)
	wantOnBase(t, target, origin.cache, base)
	wantOnBase(t, target, t.TempDir(), base) // the target has them now
	wantBaseGone(t, emptyRegistry(t), base, "404")
	wantBaseGone(t, emptyRegistry(t), older, "404")

	if layers := must(must(pushOn(t, target, t.TempDir(), base)).Layers()); len(layers) != 2 {
		t.Errorf("without changes, there are %d layers", len(layers))
	}
}

func TestARefusedBaseLayerFailsThePush(t *testing.T) {
	origin, target := emptyRegistry(t), emptyRegistry(t)
	base := pulledBase(t, origin)
	target.fail(func(w http.ResponseWriter, request *http.Request) bool {
		isRefused := request.URL.Query().Get("digest") == base.Layering.Layers[0].Digest
		if isRefused {
			w.WriteHeader(http.StatusForbidden)
		}
		return isRefused
	})
	_, err := pushOn(t, target, origin.cache, base)
	if _, isGone := errors.AsType[oci.BaseGoneError](err); isGone || err == nil {
		t.Errorf("got %v, want the registry's refusal", err)
	}
}

func TestAnImportedBaseIsReadAgainIfItIsTheSame(t *testing.T) {
	writeSave := func(path string, image v1.Image) {
		check(tarball.MultiWriteToFile(path, map[name.Tag]v1.Image{
			must(name.NewTag("base:1")):  image,
			must(name.NewTag("other:1")): simpleImage("other=1"),
		}))
	}
	writeLayout := func(path string, image v1.Image) {
		tag := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "base:1"})
		check(must(layout.Write(path, empty.Index)).AppendImage(image, tag))
	}
	for _, write := range []func(string, v1.Image){writeSave, writeLayout} {
		path := filepath.Join(t.TempDir(), "base")
		write(path, dockerBase())
		image := must(oci.OpenArchive(t.Context(), path, "", oci.Selector{Tag: "base:1"}))
		base := vm.BuildBase{Origin: path, Digest: image.Digest, Layering: image.Layering()}
		check(image.Close())
		wantOnBase(t, emptyRegistry(t), t.TempDir(), base)

		check(os.RemoveAll(path))
		wantBaseGone(t, emptyRegistry(t), base, "no such file")
		write(path, simpleImage("a=2"))
		wantBaseGone(t, emptyRegistry(t), base, "has changed")
	}
}
