package build

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/mirage/mirage/tests/rig"
)

// mustRun runs a program of the host with some more variables. It also works in a cleanup.
func mustRun(t *testing.T, env []string, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

// buildah is Debian's buildah, with all its state in one folder.
type buildah struct{ dir string }

func newBuildah(t *testing.T) buildah {
	b := buildah{dir: t.TempDir()}
	// Without root, only buildah can delete the files of other users.
	t.Cleanup(func() { b.run(t, "rmi", "--all", "--force") })
	return b
}

func (b buildah) run(t *testing.T, args ...string) {
	t.Helper()
	storage := []string{"--storage-driver=vfs", "--root", b.dir + "/root", "--runroot", b.dir + "/run"}
	// Cache mounts are kept in TMPDIR.
	mustRun(t, []string{"TMPDIR=" + b.dir}, "buildah", append(storage, args...)...)
}

// build pulls nothing. Docker's format is the one that has HEALTHCHECK, SHELL and ONBUILD.
func (b buildah) build(t *testing.T, contextDir, dockerfile, tag string, flags []string) v1.Image {
	t.Helper()
	dockerfile, err := filepath.Abs(dockerfile)
	rig.Must(t, err)
	b.run(t, slices.Concat(
		[]string{"build", "--isolation=chroot", "--format=docker", "--pull-never"},
		[]string{"--identity-label=false", "--http-proxy=false", "--file", dockerfile, "--tag", tag},
		flags,
		[]string{contextDir},
	)...)
	archive := filepath.Join(t.TempDir(), "image.tar")
	b.run(t, "push", tag, "docker-archive:"+archive)
	image, err := tarball.ImageFromPath(archive, nil)
	rig.Must(t, err)
	return image
}

// writeBaseImages returns the archive of each image that the Dockerfiles start from.
func writeBaseImages(t *testing.T) map[string]string {
	dir := t.TempDir()
	mustRun(t, nil, "sh", comparisons+"/base.sh", dir)
	layer, err := tarball.LayerFromFile(dir + "/root.tar")
	rig.Must(t, err)
	const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	configs := map[string]v1.Config{
		"base": {Env: []string{path}, Cmd: []string{"sh"}},
		"server": {
			User:         "app",
			Env:          []string{"PATH=/bin", "MODE=live"},
			WorkingDir:   "/home/app",
			Entrypoint:   []string{"httpd"},
			Cmd:          []string{"-f"},
			Labels:       map[string]string{"vendor": "someone", "version": "1"},
			ExposedPorts: map[string]struct{}{"80/tcp": {}},
			Volumes:      map[string]struct{}{"/var/data": {}},
			StopSignal:   "SIGQUIT",
			Healthcheck:  &v1.HealthConfig{Test: []string{"CMD", "true"}, Retries: 2},
		},
		"framework": {
			Env:     []string{path},
			OnBuild: []string{"COPY src /app", "RUN ls /app >/listing", "ENV PREPARED=yes"},
		},
	}
	archives := map[string]string{}
	for imageName, config := range configs {
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS:           "linux",
			Architecture: runtime.GOARCH,
			Config:       config,
			RootFS:       v1.RootFS{Type: "layers"},
		})
		rig.Must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		rig.Must(t, err)
		tag, err := name.NewTag("localhost/" + imageName + ":latest")
		rig.Must(t, err)
		archives[imageName] = filepath.Join(dir, imageName+".tar")
		rig.Must(t, tarball.WriteToFile(archives[imageName], tag, image))
	}
	return archives
}
