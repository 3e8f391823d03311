package oci_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestImportChoosesAmongThePlatformsThatWereSaved(t *testing.T) {
	other := api.ARM64
	if vm.HostArch == api.ARM64 {
		other = api.AMD64
	}
	for name, leftOut := range map[string]func(v1.Image) v1.Hash{
		"no manifest": func(image v1.Image) v1.Hash { return must(image.Digest()) },
		"no layer":    func(image v1.Image) v1.Hash { return must(must(image.Layers())[0].Digest()) },
	} {
		t.Run(name, func(t *testing.T) {
			images := map[api.Arch]v1.Image{}
			var index v1.ImageIndex = empty.Index
			for _, arch := range []api.Arch{vm.HostArch, other, "s390x"} {
				images[arch] = imageOf(arch, v1.Config{}, layerOf(tarOf("for="+string(arch))))
				entry := v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: string(arch)}}
				index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: images[arch], Descriptor: entry})
			}
			saved := must(layout.Write(t.TempDir(), empty.Index))
			check(saved.AppendIndex(index))
			dir := string(saved)
			leaveOut := func(arch api.Arch) {
				check(os.Remove(filepath.Join(dir, "blobs/sha256", leftOut(images[arch]).Hex)))
			}

			leaveOut(vm.HostArch)
			_, err := importFile(t, dir, oci.Selector{})
			wantCode(t, err, api.CodeUnsupported, `"linux/`+string(other)+`, linux/s390x"`)

			leaveOut("s390x")
			must(importFile(t, dir, oci.Selector{})).wantFiles(t, "for="+string(other))
			_, err = importFile(t, dir, oci.Selector{Arch: vm.HostArch})
			wantCode(t, err, api.CodeUnsupported, `"linux/`+string(other)+`"`)

			leaveOut(other)
			_, err = importFile(t, dir, oci.Selector{})
			wantCode(t, err, api.CodeCorrupt, "lacks")
			if !strings.Contains(errdefs.From(err).Hint, "docker save") {
				t.Errorf("the hint is %q", errdefs.From(err).Hint)
			}
		})
	}
}
