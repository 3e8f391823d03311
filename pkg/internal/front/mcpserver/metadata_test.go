package mcpserver

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func serveWithIssuer(t *testing.T, issuer string) *endpointUnderTest {
	t.Helper()
	public, _, err := ed25519.GenerateKey(nil)
	check(t, err)
	encoded, err := x509.MarshalPKIXPublicKey(public)
	check(t, err)
	key := filepath.Join(t.TempDir(), "issuer.pem")
	check(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: encoded}), 0o600))
	const settings = "[http]\nhosts = ['mirage.test']\n" +
		"[http.jwt]\nkey = %q\nissuer = %q\naudience = 'mirage'\nprivate_issuer = true"
	e, err := serve(t, "0", fmt.Sprintf(settings, key, issuer))
	check(t, err)
	return e
}

type resourceMetadata struct {
	Resource             string   `json:"resource"`
	Name                 string   `json:"resource_name"`
	AuthorizationServers []string `json:"authorization_servers"`
	BearerMethods        []string `json:"bearer_methods_supported"`
}

// reply is what a request without a body got.
type reply struct {
	status    int
	challenge string
	metadata  resourceMetadata
}

func (e *endpointUnderTest) send(method, path string, extra headers) reply {
	e.Helper()
	request, err := http.NewRequestWithContext(e.Context(), method, strings.TrimSuffix(e.url, endpoint)+path, nil)
	check(e.T, err)
	for name, value := range extra {
		request.Header.Set(name, value)
	}
	request.Host = extra["Host"]
	response, err := e.client.Do(request)
	check(e.T, err)
	defer response.Body.Close()
	got := reply{status: response.StatusCode, challenge: response.Header.Get("WWW-Authenticate")}
	check(e.T, json.NewDecoder(response.Body).Decode(&got.metadata))
	return got
}

const wellKnown = "/.well-known/oauth-protected-resource/mcp"

func TestARefusalLeadsToTheIssuer(t *testing.T) {
	const issuer = "https://issuer.test/acme"
	e := serveWithIssuer(t, issuer)
	for base, extra := range map[string]headers{
		strings.TrimSuffix(e.url, endpoint): nil,
		"https://mirage.test":               {"Host": "mirage.test", "X-Forwarded-Proto": "https"},
	} {
		refusal := e.send(http.MethodPost, endpoint, extra)
		if want := `Bearer realm="mirage", resource_metadata="` + base + wellKnown + `"`; refusal.challenge != want {
			t.Errorf("got %+v, want %s", refusal, want)
		}
		want := resourceMetadata{base + "/mcp", "Mirage", []string{issuer}, []string{"header"}}
		if got := e.send(http.MethodGet, wellKnown, extra); !reflect.DeepEqual(got.metadata, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}

	expired := e.send(http.MethodPost, endpoint, headers{"Authorization": "Bearer old"})
	if !strings.Contains(expired.challenge, `error="invalid_token"`) {
		t.Errorf("a bad token got %+v", expired)
	}
	if got := e.send(http.MethodGet, wellKnown, headers{"Host": "other.test"}); got.status != http.StatusForbidden {
		t.Errorf("an unknown host got %+v", got)
	}
	if got := e.send(http.MethodPost, wellKnown, nil); got.status != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %+v", got)
	}
}

func TestNoMetadataWithoutTheURLOfAnIssuer(t *testing.T) {
	for _, issuer := range []string{"", "acme"} {
		e := serveWithIssuer(t, issuer)
		refusal, metadata := e.send(http.MethodPost, endpoint, nil), e.send(http.MethodGet, wellKnown, nil)
		if refusal.challenge != `Bearer realm="mirage"` || metadata.status != http.StatusNotFound {
			t.Errorf("%q: got %+v and %+v", issuer, refusal, metadata)
		}
	}
}
