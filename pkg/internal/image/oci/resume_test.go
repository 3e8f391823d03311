package oci_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// layerServer is a registry with the image app:1, whose one layer a test serves.
type layerServer struct {
	*mockRegistry
	blob   []byte
	digest v1.Hash

	mutex  sync.Mutex
	ranges []string
}

func newLayerServer(t *testing.T) *layerServer {
	s := &layerServer{mockRegistry: newRegistry(t, (*httptest.Server).Start), blob: tarOf("file=content")}
	layer := static.NewLayer(s.blob, types.OCIUncompressedLayer)
	s.digest = must(layer.Digest())
	s.publish("app:1", imageOf(vm.HostArch, v1.Config{}, layer))
	return s
}

// serve answers the requests for the layer with the handlers in turn, and the rest with the last.
func (s *layerServer) serve(handlers ...http.HandlerFunc) {
	s.fail(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.HasSuffix(request.URL.Path, s.digest.Hex) {
			return false
		}
		s.mutex.Lock()
		handler := handlers[min(len(s.ranges), len(handlers)-1)]
		s.ranges = append(s.ranges, request.Header.Get("Range"))
		s.mutex.Unlock()
		handler(w, request)
		return true
	})
}

func (s *layerServer) wantRanges(t *testing.T, want ...string) {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !slices.Equal(s.ranges, want) {
		t.Errorf("asked for %q, want %q", s.ranges, want)
	}
}

func (s *layerServer) partialFile() string {
	return filepath.Join(s.cache, "layer-"+s.digest.Hex, ".incomplete")
}

func (s *layerServer) whole(w http.ResponseWriter, request *http.Request) {
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(s.blob))
}

func (s *layerServer) ignoringRange(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(s.blob) }

// cutAfter breaks each connection after n bytes of content.
func (s *layerServer) cutAfter(n int) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		reply := httptest.NewRecorder()
		s.whole(reply, request)
		for name, values := range reply.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Next(n))
	}
}

func TestALayerResumesForAsLongAsItAdvances(t *testing.T) {
	s := newLayerServer(t)
	s.serve(s.cutAfter(450))
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	s.wantRanges(t, "", "bytes=450-", "bytes=900-", "bytes=1350-", "bytes=1800-")
}

func TestALayerComesFromAServerThatIgnoresRange(t *testing.T) {
	s := newLayerServer(t)
	s.serve(s.cutAfter(600), s.ignoringRange)
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	s.wantRanges(t, "", "bytes=600-")
}

func TestALayerResumesAtTheServerThatARedirectNames(t *testing.T) {
	s := newLayerServer(t)
	storage := httptest.NewServer(s.cutAfter(1500))
	defer storage.Close()
	s.serve(http.RedirectHandler(storage.URL, http.StatusTemporaryRedirect).ServeHTTP)
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	s.wantRanges(t, "", "bytes=1500-")
}

func TestCredentialsDoNotFollowALayersRedirect(t *testing.T) {
	s := newLayerServer(t)
	settings := fmt.Sprintf(`{"auths":{%q:{"username":"me","password":"hunter2"}}}`, s.ref("app:1").Registry())
	check(os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(settings), 0o600))
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if login := request.Header.Get("Authorization"); login != "" {
			t.Errorf("the storage got %q", login)
		}
		s.cutAfter(1500)(w, request)
	}))
	defer storage.Close()
	s.fail(func(w http.ResponseWriter, request *http.Request) bool {
		_, password, _ := request.BasicAuth()
		switch {
		case password != "hunter2":
			w.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(request.URL.Path, s.digest.Hex):
			http.Redirect(w, request, storage.URL, http.StatusTemporaryRedirect)
		default:
			return false
		}
		return true
	})
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
}

func TestALayerResumesAfterAReplyThatEndsEarlyWithoutAnError(t *testing.T) {
	s := newLayerServer(t)
	ofNoLength := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(s.blob[:600])
		w.(http.Flusher).Flush()
	}
	s.serve(ofNoLength, s.whole)
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	s.wantRanges(t, "", "bytes=600-")
}

func TestACancelledPullIsCarriedOnByTheNext(t *testing.T) {
	s := newLayerServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s.serve(s.cutAfter(600), func(http.ResponseWriter, *http.Request) { cancel() }, s.whole)
	image := must(oci.Client{Cache: s.cache}.Find(ctx, s.ref("app:1"), ""))
	defer image.Close()
	_, err := image.Unpack(ctx, t.TempDir())
	wantCode(t, err, api.CodeCancelled, "")

	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	s.wantRanges(t, "", "bytes=600-", "bytes=600-")
}

func TestWhatAKilledPullLeftIsCheckedAndUsed(t *testing.T) {
	blob := tarOf("file=content")
	for name, c := range map[string]struct {
		left   []byte
		ranges []string
	}{
		"a start":       {blob[:600], []string{"bytes=600-"}},
		"all of it":     {blob, nil},
		"a wrong start": {make([]byte, 600), []string{"bytes=600-", ""}},
		"all wrong":     {make([]byte, len(blob)), []string{""}},
		"too much":      {append(slices.Clone(blob), 0), []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLayerServer(t)
			s.serve(s.whole)
			check(os.MkdirAll(filepath.Dir(s.partialFile()), 0o700))
			check(os.WriteFile(s.partialFile(), c.left, 0o600))
			must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
			s.wantRanges(t, c.ranges...)
		})
	}
}

func TestALayerThatIsWrongOrTooLongIsNotKept(t *testing.T) {
	for code, blob := range map[api.Code][]byte{
		api.CodeCorrupt:       tarOf("file=CONTENT"),
		api.CodeLimitExceeded: tarOf("file=content", "more=content"),
	} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			s := newLayerServer(t)
			s.blob = blob
			s.serve(s.ignoringRange)
			_, err := s.pull(t, "app:1", "")
			wantCode(t, err, code, s.digest.String())
			if left := must(filepath.Glob(s.cache + "/*/*")); len(left) > 0 {
				t.Errorf("the cache has %v", left)
			}
		})
	}
}
