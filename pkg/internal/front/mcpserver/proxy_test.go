package mcpserver

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestTheKeySetIsFetchedThroughTheProxyOfTheSettings(t *testing.T) {
	for _, name := range []string{"HTTPS_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	asked := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.RequestURI
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer proxy.Close()
	const settings = "[proxy]\nhttps = %q\n[http.jwt]\njwks = 'https://issuer.test/keys'\n" +
		"issuer = 'https://issuer.test'\naudience = 'mirage'\nprivate_issuer = true"
	e, err := serve(t, "0", fmt.Sprintf(settings, proxy.URL))
	check(t, err)

	// The keys are fetched before the rest of a token is looked at.
	token := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"EdDSA"}`)) + ".e30.AAAA"
	got := e.send(http.MethodPost, endpoint, headers{"Authorization": "Bearer " + token})
	if got.status != http.StatusServiceUnavailable || len(asked) == 0 {
		t.Fatalf("got %+v, and the proxy had %d requests", got, len(asked))
	}
	if request := <-asked; request != "CONNECT issuer.test:443" {
		t.Errorf("the proxy got %s", request)
	}
}
