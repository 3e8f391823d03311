package oci_test

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/tartimage"
)

const (
	tartChunk = 1 << 20
	// The hardware model is "model", and the machine identifier "id".
	tartMacConfig = `{"version": 1, "cpuCount": 4, "memorySize": 8589934592, ` +
		`"hardwareModel": "bW9kZWw=", "ecid": "aWQ="}`
)

// tartDisk returns a disk with one chunk for each letter. A dot is a chunk of zeros, and equal
// letters are equal chunks. It ends with a short one.
func tartDisk(pattern string) []byte {
	var disk []byte
	for _, letter := range []byte(pattern) {
		chunk := make([]byte, tartChunk)
		if letter != '.' {
			must(rand.NewChaCha8([32]byte{letter}).Read(chunk[:tartChunk/4]))
			copy(chunk[tartChunk/4:], strings.Repeat(string(letter), tartChunk/4))
		}
		disk = append(disk, chunk...)
	}
	return append(disk, bytes.Repeat([]byte("end."), 128)...)
}

func tartLayers(t *testing.T, config string, disk []byte) []mutate.Addendum {
	return tartimage.VM{Config: config, Disk: fileOf(t, disk), NVRAM: []byte("variables")}.Layers(t, tartChunk)
}

// tartRegistry serves one Tart image.
type tartRegistry struct {
	*mockRegistry
	resumeIn string
}

func newTartRegistry(t *testing.T, layers []mutate.Addendum) tartRegistry {
	r := tartRegistry{newRegistry(t, (*httptest.Server).Start), t.TempDir()}
	r.publish("vm:1", tartimage.Image(t, layers))
	return r
}

func (r tartRegistry) pull(t *testing.T) (unpacked, error) {
	t.Helper()
	image, err := oci.Client{Cache: r.cache}.Find(t.Context(), r.ref("vm:1"), api.ARM64)
	if err == nil {
		image.ResumeIn = r.resumeIn
	}
	return unpack(t, image, err)
}

func (r tartRegistry) wantNoUnfinishedDisk(t *testing.T) {
	t.Helper()
	if left := must(os.ReadDir(r.resumeIn)); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func asksFor(request *http.Request, layer mutate.Addendum) bool {
	return strings.HasSuffix(request.URL.Path, must(layer.Layer.Digest()).Hex)
}

func (u unpacked) wantDisk(t *testing.T, want []byte) {
	t.Helper()
	if !bytes.Equal(must(os.ReadFile(filepath.Join(u.dir, u.Files.Disk))), want) {
		t.Error("the disk has other content")
	}
}

func TestATartImageIsPulledSparse(t *testing.T) {
	disk := tartDisk("a...b.a....c")
	r := newTartRegistry(t, tartLayers(t, tartMacConfig, disk))
	got := must(r.pull(t))

	got.wantDisk(t, disk)
	// Each of the four chunks with data is half zeros.
	if taken := hostfs.Allocated(must(os.Stat(filepath.Join(got.dir, got.Files.Disk)))); taken > 3*tartChunk {
		t.Errorf("the disk takes %d bytes", taken)
	}
	nvram := string(must(os.ReadFile(filepath.Join(got.dir, got.Files.NVRAM))))
	if got.Config.OS != api.MacOS || !got.Config.AgentPending ||
		string(got.Identity.Machine) != "id" || nvram != "variables" {
		t.Errorf("got %+v with the NVRAM %q", got.Bundle, nvram)
	}
	// The configuration, the NVRAM, a, b, c, the zeros and the end.
	if gets := r.blobGets.Load(); gets != 7 {
		t.Errorf("%d blobs were fetched", gets)
	}
	if left := oci.CachedLayers(r.cache); len(left) > 0 {
		t.Errorf("the cache keeps %v", left)
	}
	r.wantNoUnfinishedDisk(t)
}

func TestTartChunksAreFetchedInParallel(t *testing.T) {
	disk := tartDisk("abc")
	layers := tartLayers(t, tartMacConfig, disk)
	r := newTartRegistry(t, layers)
	// No chunk is served until all three have been asked for.
	var asked sync.WaitGroup
	asked.Add(3)
	r.fail(func(_ http.ResponseWriter, request *http.Request) bool {
		if slices.ContainsFunc(layers[1:4], func(l mutate.Addendum) bool { return asksFor(request, l) }) {
			asked.Done()
			asked.Wait()
		}
		return false
	})
	must(r.pull(t)).wantDisk(t, disk)
}

// interrupt has a pull fail at the disk's last chunk, once the others are decoded.
func (r tartRegistry) interrupt(t *testing.T, layers []mutate.Addendum) (unfinishedDisk string) {
	t.Helper()
	last := layers[len(layers)-2]
	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		if !asksFor(request, last) {
			return false
		}
		// A chunk leaves the cache once it is decoded.
		rig.Eventually(t, "only the last chunk is left", func() bool {
			return int(r.blobGets.Load()) == len(layers)-1 && len(oci.CachedLayers(r.cache)) == 1
		})
		w.WriteHeader(http.StatusForbidden)
		return true
	})
	_, err := r.pull(t)
	wantCode(t, err, api.CodeDenied, "403")
	r.heal()
	r.blobGets.Store(0)
	return filepath.Join(oci.CachedLayers(r.resumeIn)[0], "disk")
}

func overwrite(path string, offset int64, text string) {
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	must(file.WriteAt([]byte(text), offset))
	check(file.Close())
}

func TestATartPullCarriesOn(t *testing.T) {
	disk := tartDisk("abcdef")
	layers := tartLayers(t, tartMacConfig, disk)
	r := newTartRegistry(t, layers)
	// This is as if the pull had been killed while it wrote the second chunk.
	overwrite(r.interrupt(t, layers), tartChunk+100, strings.Repeat("\x00", 1000))

	must(r.pull(t)).wantDisk(t, disk)
	// The configuration, the NVRAM, the second chunk and the last.
	if gets := r.blobGets.Load(); gets != 4 {
		t.Errorf("%d blobs were fetched again", gets)
	}
	r.wantNoUnfinishedDisk(t)
}

func TestAnUnfinishedDiskThatRottedIsDropped(t *testing.T) {
	disk := tartDisk("ab")
	layers := tartLayers(t, tartMacConfig, disk)
	r := newTartRegistry(t, layers)
	overwrite(r.interrupt(t, layers), tartChunk-100, "not zeros")

	_, err := r.pull(t)
	wantCode(t, err, api.CodeCorrupt, "does not match")
	must(r.pull(t)).wantDisk(t, disk)
}

func TestATartChunkThatIsNotWhatItStates(t *testing.T) {
	disk := tartDisk("ab")
	content := disk[tartChunk : 2*tartChunk]
	blob := tartimage.Compress(t, content)
	for want, blob := range map[string][]byte{
		"cut short":       blob[:len(blob)/2],
		"unexpected EOF":  blob[:len(blob)-4],
		"does not match":  tartimage.Compress(t, disk[1:tartChunk+1]),
		"match that":      tartimage.Compress(t, content[:1000]),
		"decodes to more": tartimage.Compress(t, disk),
		"does not begin":  content,
	} {
		layers := tartLayers(t, tartMacConfig, disk)
		layers[2] = tartimage.Chunk(t, content, blob)
		r := newTartRegistry(t, layers)
		_, err := r.pull(t)
		wantCode(t, err, api.CodeCorrupt, want)
		wantCode(t, err, api.CodeCorrupt, "the chunk at byte 1048576 of its disk")
		r.wantNoUnfinishedDisk(t)
	}
}

func TestTartImagesThatAreRefusedBeforeAnyChunk(t *testing.T) {
	type layers = []mutate.Addendum
	withConfig := func(config string) func(layers) layers {
		return func(l layers) layers {
			l[0].Layer = static.NewLayer([]byte(config), tartimage.ConfigType)
			return l
		}
	}
	withSize := func(size string) func(layers) layers {
		return func(l layers) layers {
			l[1].Annotations[tartimage.SizeAnnotation] = size
			return l
		}
	}
	for _, c := range []struct {
		change func(layers) layers
		code   api.Code
		text   string
	}{
		{withConfig(`{"os": "linux", "diskFormat": "asif"}`), api.CodeUnsupported, `"asif"`},
		{withConfig(tartimage.LinuxConfig("amd64")), api.CodeUnsupported, `is for "linux/amd64"`},
		{withConfig(`{"arch": "amd64", "hardwareModel": "aWQ="}`), api.CodeUnsupported, "only on a Mac"},
		{withSize(""), api.CodeCorrupt, "does not state"},
		{withSize("-512"), api.CodeCorrupt, "does not state"},
		{withSize("512"), api.CodeCorrupt, "two different contents"},
		{func(l layers) layers { return l[1:] }, api.CodeCorrupt, "one config.json"},
		{func(l layers) layers { return l[:len(l)-1] }, api.CodeCorrupt, "one nvram.bin"},
		{func(l layers) layers {
			l[1].MediaType = "application/vnd.cirruslabs.tart.disk.v1"
			return l
		}, api.CodeUnsupported, "disk.v1"},
		{func(layers) layers {
			return layers{{Layer: static.NewLayer([]byte("disk"), "application/vnd.trycua.lume.disk.v1")}}
		}, api.CodeUnsupported, "Lume's own"},
	} {
		r := newTartRegistry(t, c.change(tartLayers(t, tartMacConfig, tartDisk("aa"))))
		_, err := r.pull(t)
		wantCode(t, err, c.code, c.text)
		if gets := r.blobGets.Load(); gets > 1 {
			t.Errorf("%d blobs were fetched before %v", gets, err)
		}
	}
}

func TestATartImageInALayoutIsImported(t *testing.T) {
	disk, dir := tartDisk("a.b"), t.TempDir()
	image := tartimage.Image(t, tartLayers(t, tartimage.LinuxConfig("amd64"), disk))
	check(must(layout.Write(dir, empty.Index)).AppendImage(image))

	got := must(importFile(t, dir, oci.Selector{}))
	got.wantDisk(t, disk)
	if got.Config.Boot != vm.BootEFI || got.Config.Arch != api.AMD64 || len(must(os.ReadDir(got.dir))) != 1 {
		t.Errorf("got %+v, in %v", got.Bundle, must(os.ReadDir(got.dir)))
	}
}
