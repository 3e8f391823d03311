package oci_test

import (
	"archive/tar"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func layoutOf(t testing.TB, images map[string]v1.Image) string {
	dir := must(layout.Write(t.TempDir(), empty.Index))
	for tag, image := range images {
		annotations := map[string]string{"org.opencontainers.image.ref.name": tag}
		check(dir.AppendImage(image, layout.WithAnnotations(annotations)))
	}
	return string(dir)
}

func output(input []byte, argv ...string) []byte {
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	return must(cmd.Output())
}

func TestImportEveryForm(t *testing.T) {
	dir := layoutOf(t, map[string]v1.Image{
		"v1": imageOf(vm.HostArch, v1.Config{}, layerOf(tarOf("a=1", "b=1")), layerOf(tarOf(".wh.b"))),
	})
	must(importFile(t, dir, oci.Selector{})).wantFiles(t, "a=1")

	saved := filepath.Join(t.TempDir(), "saved.tar")
	output(nil, "skopeo", "--insecure-policy", "copy", "oci:"+dir, "docker-archive:"+saved+":app:1")
	for form, archive := range map[string][]byte{
		"root":   tarOf("./", "./a=1"),
		"layout": output(nil, "tar", "-C", dir, "-c", "."),
		"saved":  must(os.ReadFile(saved)),
	} {
		for _, compressor := range []string{"cat", "gzip", "zstd", "xz", "bzip2"} {
			t.Run(form+" "+compressor, func(t *testing.T) {
				must(importFile(t, fileOf(t, output(archive, compressor)), oci.Selector{})).wantFiles(t, "a=1")
			})
		}
	}
}

func TestARootTarIsForWhatItsProgramsAreFor(t *testing.T) {
	elf := "\x7fELF" + strings.Repeat("\x00", 14)
	x86, arm := elf+"\x3e\x00", elf+"\xb7\x00"
	for _, c := range []struct {
		files       []string
		asked, want api.Arch
	}{
		{files: []string{"a=" + x86, "b=" + arm, "c=" + arm}, want: api.ARM64},
		{files: []string{"a=" + x86, "b=" + x86, "c=" + arm}, want: api.AMD64},
		{files: []string{"a=#!/bin/sh"}, want: vm.HostArch},
		{files: []string{"a=" + x86}, asked: api.ARM64, want: api.ARM64},
	} {
		image := must(importFile(t, fileOf(t, tarOf(c.files...)), oci.Selector{Arch: c.asked}))
		image.wantFiles(t, c.files...)
		if image.Config.Arch != c.want {
			t.Errorf("%q is for %s", c.files, image.Config.Arch)
		}
	}
}

func TestImportChoosesATag(t *testing.T) {
	one, two := simpleImage("a=1"), simpleImage("a=2")
	var saved bytes.Buffer
	check(tarball.MultiWrite(map[name.Tag]v1.Image{
		must(name.NewTag("host.test/app:one")): one,
		must(name.NewTag("host.test/app:two")): two,
	}, &saved))
	for _, path := range []string{layoutOf(t, map[string]v1.Image{"one": one, "two": two}), fileOf(t, saved.Bytes())} {
		must(importFile(t, path, oci.Selector{Tag: "two"})).wantFiles(t, "a=2")
		_, err := importFile(t, path, oci.Selector{})
		wantCode(t, err, api.CodeInvalidArgument, "two")
		_, err = importFile(t, path, oci.Selector{Tag: "three"})
		wantCode(t, err, api.CodeNotFound, "one")
	}
	must(importFile(t, layoutOf(t, map[string]v1.Image{"one": one, "latest": one}), oci.Selector{})).wantFiles(t, "a=1")
}

func TestImportOfUntaggedImages(t *testing.T) {
	one, two := simpleImage("a=1"), simpleImage("a=2")
	untagged := func(first, second *v1.Platform) string {
		return string(must(layout.Write(t.TempDir(), mutate.AppendManifests(empty.Index,
			mutate.IndexAddendum{Add: one, Descriptor: v1.Descriptor{Platform: first}},
			mutate.IndexAddendum{Add: two, Descriptor: v1.Descriptor{Platform: second}},
		))))
	}
	ours, digest := &v1.Platform{OS: "linux", Architecture: string(vm.HostArch)}, must(two.Digest()).String()
	for _, path := range []string{untagged(nil, nil), untagged(ours, ours), untagged(ours, nil)} {
		_, err := importFile(t, path, oci.Selector{})
		wantCode(t, err, api.CodeInvalidArgument, digest)
		must(importFile(t, path, oci.Selector{Tag: digest})).wantFiles(t, "a=2")
	}
	for _, other := range []*v1.Platform{
		{OS: "linux", Architecture: "s390x"},
		{OS: "unknown", Architecture: "unknown"},
	} {
		must(importFile(t, untagged(other, ours), oci.Selector{})).wantFiles(t, "a=2")
	}

	signed := must(layout.Write(t.TempDir(), empty.Index))
	check(signed.AppendImage(mutate.ConfigMediaType(one, "application/vnd.example.signature")))
	check(signed.AppendImage(two))
	must(importFile(t, string(signed), oci.Selector{})).wantFiles(t, "a=2")
}

func TestAnInitCommandBootsIt(t *testing.T) {
	importOf := func(config v1.Config) (unpacked, error) {
		image := imageOf(vm.HostArch, config, layerOf(tarOf("sbin/init=x")))
		return importFile(t, layoutOf(t, map[string]v1.Image{"v1": image}), oci.Selector{})
	}
	got := must(importOf(v1.Config{Cmd: []string{"/sbin/init"}})).Config
	if got.Init != "/sbin/init" || got.Process.Cmd != nil {
		t.Errorf("with init as the command: %+v", got)
	}
	if got := must(importOf(v1.Config{Cmd: []string{"bash"}})).Config; got.Init != "" {
		t.Errorf("with another command: %+v", got)
	}
	_, err := importOf(v1.Config{Labels: map[string]string{"mirage.init": "/sbin/init rdinit=/bin/sh"}})
	wantCode(t, err, api.CodeInvalidArgument, "init program")
}

func TestImportRefusesBadArchives(t *testing.T) {
	root := tarOf("a=" + string(bytes.Repeat([]byte("content "), 1000)))
	var huge bytes.Buffer
	check(tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 2 << 40}))
	saved := func(layer string) []byte {
		return tarOf(`manifest.json=[{"Config":"c","Layers":["`+layer+`"]}]`, "l="+string(tarOf("a=2")),
			`c={"rootfs":{"diff_ids":["`+must(layerOf(tarOf("a=1")).DiffID()).String()+`"]}}`)
	}
	badSum := output(root, "gzip")
	badSum[len(badSum)-6]++
	for name, c := range map[string]struct {
		content []byte
		code    api.Code
		text    string
	}{
		"empty":             {nil, api.CodeInvalidArgument, "not an OCI layout"},
		"text":              {bytes.Repeat([]byte("text\n"), 1000), api.CodeInvalidArgument, "not an OCI layout"},
		"cut short":         {root[:4000], api.CodeCorrupt, "cut short"},
		"a wrong checksum":  {badSum, api.CodeCorrupt, "checksum"},
		"a size bomb":       {huge.Bytes(), api.CodeLimitExceeded, "1 TiB"},
		"a changed layer":   {saved("l"), api.CodeCorrupt, "does not match"},
		"a layer elsewhere": {saved("../../" + fileOf(t, tarOf("a=1"))), api.CodeCorrupt, "lacks"},
		"malformed JSON":    {tarOf("index.json={"), api.CodeCorrupt, "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := importFile(t, fileOf(t, c.content), oci.Selector{})
			wantCode(t, err, c.code, c.text)
		})
	}

	t.Run("a blob that links out of its layout", func(t *testing.T) {
		layer := layerOf(tarOf("a=1"))
		dir := layoutOf(t, map[string]v1.Image{"v1": imageOf(vm.HostArch, v1.Config{}, layer)})
		blob := filepath.Join(dir, "blobs/sha256", must(layer.Digest()).Hex)
		outside := filepath.Join(t.TempDir(), "blob")
		check(os.Rename(blob, outside))
		check(os.Symlink(outside, blob))
		_, err := importFile(t, dir, oci.Selector{})
		wantCode(t, err, api.CodeCorrupt, "lacks")
	})
}

// FuzzImport checks that whatever is wrong with a file is reported as the file's fault.
func FuzzImport(f *testing.F) {
	f.Add(tarOf("a=1", "b=>a"))
	f.Add(tarOf(`manifest.json=[{"Config":"c","Layers":[]}]`, `c={"config":{"Cmd":["/sbin/init"]}}`))
	f.Add(tarOf(`index.json={"manifests":[{}]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, err := importFile(t, fileOf(t, content), oci.Selector{}); errdefs.Is(err, api.CodeInternal) {
			t.Errorf("unclassified: %v", err)
		}
	})
}
