package build

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// comparisons has the Dockerfiles. Where buildah lacks a feature or differs from BuildKit,
// BuildKit is right, and NAME.buildah gives buildah another way to the same image.
const comparisons = "testdata/buildah"

// TestBuildsAgreeWithBuildah compares the files and settings of the images that the two builders
// make. buildah needs root, or else subordinate user ids.
func TestBuildsAgreeWithBuildah(t *testing.T) {
	builders := newBuilderPair(t)
	for _, path := range rig.Glob(t, comparisons+"/*.Dockerfile") {
		name := strings.TrimSuffix(filepath.Base(path), ".Dockerfile")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			builders.compare(t, path, "--net", "none")
		})
	}
}

// TestDownloadsAgreeWithBuildah is apart, because only this build has a network.
func TestDownloadsAgreeWithBuildah(t *testing.T) {
	rig.Isolate(t, func(*rig.Namespace) {
		builders := newBuilderPair(t)
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "203.0.113.7:80")
		rig.Must(t, err)
		server := &httptest.Server{
			Listener: listener,
			Config:   &http.Server{Handler: http.FileServer(http.Dir(builders.context))},
		}
		server.Start()
		defer server.Close()
		builders.compare(t, comparisons+"/network/download.Dockerfile", "--net", "public")
	})
}

// builderPair is Mirage and buildah, with the same base images and the same context.
type builderPair struct {
	home     *rig.Home
	registry rig.Registry
	buildah  buildah
	context  string
}

func newBuilderPair(t *testing.T) builderPair {
	pair := builderPair{
		home:     rig.New(t),
		registry: rig.StartRegistry(t),
		buildah:  newBuildah(t),
		context:  t.TempDir(),
	}
	pair.home.Configure(smallMachine)
	pair.registry.LogIn(t, pair.home)
	mustRun(t, nil, "sh", comparisons+"/context.sh", pair.context)
	for name, archive := range writeBaseImages(t) {
		pair.home.Run("image", "import", archive, name)
		pair.buildah.run(t, "pull", "docker-archive:"+archive)
	}
	stored := pair.home.Pipe(strings.NewReader("a-secret-value"), "secret", "set", "TOKEN", "--host", "example.com")
	rig.Equal(t, "the status of secret set", stored.Code, 0)
	return pair
}

func (p builderPair) compare(t *testing.T, dockerfile string, mirageFlags ...string) {
	name := strings.TrimSuffix(filepath.Base(dockerfile), ".Dockerfile")
	forBuildah := strings.TrimSuffix(dockerfile, ".Dockerfile") + ".buildah"
	if _, err := os.Stat(forBuildah); err != nil {
		forBuildah = dockerfile
	}
	want := contentOf(t, p.buildah.build(t, p.context, forBuildah, name, flagsIn(t, forBuildah)))

	home := p.home.In(t)
	build := []string{"build", p.context, "-f", dockerfile, "-t", name}
	home.Run(slices.Concat(build, flagsIn(t, dockerfile), mirageFlags)...)
	reference := p.registry.Host + "/" + name + ":1"
	home.Run("image", "push", name, reference)
	got := contentOf(t, fetchImage(t, reference))

	for _, difference := range differences(got, want) {
		t.Error(difference)
	}
}

// flagsIn returns the words of a Dockerfile's "# Flags:" comments.
func flagsIn(t *testing.T, dockerfile string) []string {
	text, err := os.ReadFile(dockerfile)
	rig.Must(t, err)
	var flags []string
	for line := range strings.Lines(string(text)) {
		if words, found := strings.CutPrefix(line, "# Flags:"); found {
			flags = append(flags, strings.Fields(words)...)
		}
	}
	return flags
}
