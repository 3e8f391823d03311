// Package images tests container images and whole machines on their way into and
// out of real VMs, beside umoci, skopeo and Docker's registry.
package images

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/tests/rig"
)

// newHome returns a home whose guests are small, whatever their image.
func newHome(t *testing.T) *rig.Home {
	h := rig.New(t)
	h.Configure("[sizes.linux]\ncpus = 1\nmemory = \"512M\"\n")
	return h
}

// tool runs a program of the host, which must succeed, and returns its stdout.
func tool(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

func skopeo(t *testing.T, args ...string) string {
	t.Helper()
	return tool(t, "skopeo", append([]string{"--insecure-policy"}, args...)...)
}

// umociRoot unpacks the image v1 of a layout, and returns its root.
func umociRoot(t *testing.T, layoutDir string) string {
	t.Helper()
	bundle := filepath.Join(t.TempDir(), "bundle")
	tool(t, "sh", "-c", `umask 022 && umoci unpack --rootless="$1" --image "$2:v1" "$3"`,
		"sh", fmt.Sprint(os.Geteuid() != 0), layoutDir, bundle)
	return filepath.Join(bundle, "rootfs")
}

func buildProbe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "probe")
	tool(t, "env", "CGO_ENABLED=0", "go", "build", "-o", path, "./testdata/probe")
	return path
}

// entry is a member of a layer.
type entry struct {
	tar.Header
	content string
}

func folder(name string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o755}, content}
}

func copyOf(t *testing.T, name, path string) entry {
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return file(name, string(content))
}

func layerOf(t *testing.T, entries ...entry) v1.Layer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		rig.Must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.content)
		rig.Must(t, err)
	}
	rig.Must(t, w.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer))
	rig.Must(t, err)
	return layer
}

// layoutOf writes an OCI layout whose one image is called v1.
func layoutOf(t *testing.T, config v1.Config, layers ...v1.Layer) string {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		Config:       config,
		RootFS:       v1.RootFS{Type: "layers"},
	})
	rig.Must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	rig.Must(t, err)
	dir, err := layout.Write(t.TempDir(), empty.Index)
	rig.Must(t, err)
	annotations := map[string]string{"org.opencontainers.image.ref.name": "v1"}
	rig.Must(t, dir.AppendImage(image, layout.WithAnnotations(annotations)))
	return string(dir)
}

// debianRoot is a Debian that can boot systemd.
func debianRoot(t *testing.T) string { return rig.DebianRoot(t, "systemd-sysv") }

// registry is a rig.Registry that skopeo copies to and from.
type registry struct{ rig.Registry }

func startRegistry(t *testing.T) registry { return registry{rig.StartRegistry(t)} }

const credentials = rig.RegistryUser + ":" + rig.RegistryPassword

// put and get have skopeo copy an image to and from the registry.
func (r registry) put(t *testing.T, source, name string) {
	t.Helper()
	skopeo(t, "copy", "--dest-tls-verify=false", "--dest-creds", credentials, source, "docker://"+r.Host+"/"+name)
}

func (r registry) get(t *testing.T, name string) (layoutDir string) {
	t.Helper()
	layoutDir = t.TempDir()
	skopeo(t, "copy", "--src-tls-verify=false", "--src-creds", credentials,
		"docker://"+r.Host+"/"+name, "oci:"+layoutDir+":v1")
	return layoutDir
}

// ownLayerCache gives a home a cache whose layers no other test sees or prunes.
// The slow things in the shared one are linked in.
func ownLayerCache(t *testing.T, h *rig.Home) (dir string) {
	rig.New(t).Run("create", "fills-the-cache")
	dir = t.TempDir()
	for _, pattern := range []string{"kernel*", "busybox*"} {
		for _, shared := range rig.Glob(t, filepath.Join(rig.CacheDir(), "mirage", pattern)) {
			rig.Must(t, os.Symlink(shared, filepath.Join(dir, filepath.Base(shared))))
		}
	}
	h.Env = append(h.Env, "MIRAGE_CACHE="+dir)
	return dir
}
