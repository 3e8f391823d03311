package bearer

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestAKeySetExpiresWhileItsIssuerIsDown(t *testing.T) {
	key := newKey("only")
	var down atomic.Bool
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(keySetOf(key))
	}))
	defer issuer.Close()
	var verifier Verifier
	verify := func() error {
		_, err := verifier.Verify(t.Context(), withProfiles(trustingKeySet(issuer.URL)), sign(key, nil))
		return err
	}
	if err := verify(); err != nil {
		t.Fatal(err)
	}

	down.Store(true)
	if err := verify(); err != nil {
		t.Errorf("a fresh set: %v", err)
	}
	longAgo := time.Now().Add(-2 * keySetLifetime)
	verifier.keySets.fetched = longAgo
	verifier.keySets.tried = longAgo
	if err := verify(); !errdefs.Is(err, api.CodeUnavailable) {
		t.Errorf("an old set: %v", err)
	}
}

func TestAKeySetIsNeitherRedirectedNorHuge(t *testing.T) {
	key := newKey("only")
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/redirect":
			http.Redirect(w, r, "/keys", http.StatusFound)
		case "/huge":
			_, _ = io.WriteString(w, strings.Repeat(" ", maxKeySetSize)+string(keySetOf(key)))
		default:
			_, _ = w.Write(keySetOf(key))
		}
	}))
	defer issuer.Close()
	verify := func(path string) error {
		_, err := new(Verifier).Verify(t.Context(), withProfiles(trustingKeySet(issuer.URL+path)), sign(key, nil))
		return err
	}
	if err := verify("/keys"); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/redirect", "/huge"} {
		if err := verify(path); !errdefs.Is(err, api.CodeUnavailable) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
