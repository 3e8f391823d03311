package ops_test

import (
	"io"
	"log"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// A fleet's host serves its fronts through an engine that never detaches, and they cannot see its jobs.
func TestOnlyAWorkerAnswersADownloadWithAJob(t *testing.T) {
	for _, variable := range []string{"MIRAGE_HOME", "MIRAGE_CACHE", "DOCKER_CONFIG", "HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref, err := name.NewTag(server.Listener.Addr().String() + "/app:1")
	if err == nil {
		err = remote.Write(ref, empty.Image)
	}
	if err != nil {
		t.Fatal(err)
	}
	host, err := engine.New(engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	pulled, err := op.Invoke(t.Context(), host, op.Request{}, api.ImagePull, api.ImagePullArgs{Reference: ref.String()})
	if err != nil || !pulled.Changed {
		t.Errorf("got %+v, %v", pulled, err)
	}
}
