package oci_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
)

func wantHint(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(errdefs.From(err).Hint, text) {
		t.Errorf("got %v, want a hint with %q", err, text)
	}
}

// beBusy has the registry ask for a wait, the first times that a request matches.
func (r *mockRegistry) beBusy(times int32, retryAfter string, matches func(*http.Request) bool) *atomic.Int32 {
	var asked atomic.Int32
	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		if !matches(request) || asked.Add(1) > times {
			return false
		}
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	return &asked
}

func TestAPullWaitsForABusyRegistry(t *testing.T) {
	s := newLayerServer(t)
	forManifest := func(request *http.Request) bool { return strings.Contains(request.URL.Path, "/manifests/") }
	forLayer := func(request *http.Request) bool { return strings.HasSuffix(request.URL.Path, s.digest.Hex) }
	for _, matches := range []func(*http.Request) bool{forManifest, forLayer} {
		asked := s.beBusy(10, "21600", matches)
		_, err := s.pull(t, "app:1", "")
		wantCode(t, err, api.CodeUnavailable, "6h0m0s")
		wantHint(t, err, "docker login")
		if asked.Load() != 1 {
			t.Errorf("a registry that wants hours of peace was asked %d times", asked.Load())
		}
	}
	s.beBusy(3, "0", forManifest)
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
}

func TestAPushSendsItsContentAgainAfterAWait(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	asked := r.beBusy(1, "0", func(request *http.Request) bool { return request.Method == http.MethodPatch })
	check(must(oci.Client{}.ToRegistry(t.Context(), r.ref("app:1"), t.TempDir())).Close())
	if asked.Load() != 2 || r.blobPuts.Load() != 1 {
		t.Errorf("the blob was sent %d times and stored %d times", asked.Load(), r.blobPuts.Load())
	}
}

func TestAnotherPrivateAddressNeedsADNSName(t *testing.T) {
	s := newLayerServer(t)
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the other server was asked")
	}))
	defer other.Close()
	// The registry goes by a name, so that loopback is another host.
	ref := must(oci.ParseReference(strings.Replace(s.host(), "127.0.0.1", "localhost", 1) + "/app:1"))
	redirect := func(part string) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, request *http.Request) bool {
			if !strings.Contains(request.URL.Path, part) {
				return false
			}
			http.Redirect(w, request, other.URL+"/?signature=hidden", http.StatusTemporaryRedirect)
			return true
		}
	}
	for name, fault := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"of a manifest": redirect("/manifests/"),
		"of a layer":    redirect(s.digest.Hex),
		"of tokens": func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+other.URL+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
			return true
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.fail(fault)
			image, err := oci.Client{Cache: s.cache}.Find(t.Context(), ref, "")
			_, err = unpack(t, image, err)
			wantCode(t, err, api.CodeUnsupported, "127.0.0.1")
			wantHint(t, err, "DNS name")
			if strings.Contains(err.Error(), "hidden") {
				t.Errorf("the error has the signed address: %v", err)
			}
		})
	}
}

func TestAMissingCredentialHelperMattersOnlyIfTheRegistryRefuses(t *testing.T) {
	s := newLayerServer(t)
	settings := filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json")
	check(os.WriteFile(settings, []byte(`{"credsStore":"gone"}`), 0o600))
	must(s.pull(t, "app:1", "")).wantFiles(t, "file=content")
	_, err := s.pull(t, "app:2", "")
	wantCode(t, err, api.CodeNotFound, "404")

	s.fail(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	_, err = s.pull(t, "app:1", "")
	wantCode(t, err, api.CodeDenied, "docker-credential-gone")
	// Without the credentials, a refusal does not show that the tag is free.
	_, err = oci.Client{}.TagExists(t.Context(), s.ref("app:1"))
	wantCode(t, err, api.CodeDenied, "docker-credential-gone")
}
