package mcp

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mirage/mirage/tests/rig"
)

// callView calls vm_view over HTTP.
func callView(t *testing.T, server, token string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server, strings.NewReader(
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"vm_view","_meta":{`+
			`"io.modelcontextprotocol/protocolVersion":"2026-07-28",`+
			`"io.modelcontextprotocol/clientCapabilities":{}}}}`))
	rig.Must(t, err)
	request.Header = http.Header{
		"Content-Type":         {"application/json"},
		"Accept":               {"application/json, text/event-stream"},
		"Authorization":        {"Bearer " + token},
		"Mcp-Protocol-Version": {"2026-07-28"},
		"Mcp-Method":           {"tools/call"},
		"Mcp-Name":             {"vm_view"},
	}
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return string(body)
}

// openPage returns the address of a new page's list of VMs.
func openPage(t *testing.T, server, token string) string {
	t.Helper()
	body := callView(t, server, token)
	page := strings.Replace(regexp.MustCompile(`http://[\d.:]+/\?token=\w+`).FindString(body), "/?", "/vms?", 1)
	if page == "" || statusOf(t, page) != http.StatusOK {
		t.Fatalf("no page that works in %s", body)
	}
	return page
}

// statusOf is 0 when nothing listens.
func statusOf(t *testing.T, address string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	rig.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// trustIssuer has the home accept JWTs, and returns what makes one.
func trustIssuer(t *testing.T, home *rig.Home) (issue func(life time.Duration) string) {
	public, private, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public}}})
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "keys.json")
	rig.Must(t, os.WriteFile(path, set, 0o600))
	const settings = "[http.jwt]\njwks = %q\nissuer = 'acme'\naudience = 'mirage'\n" +
		"subjects = ['ann']\nprofile = 'default'\n"
	home.Configure(fmt.Sprintf(settings, path))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	rig.Must(t, err)
	return func(life time.Duration) string {
		expiry := jwt.NewNumericDate(time.Now().Add(life))
		claims := jwt.Claims{Issuer: "acme", Subject: "ann", Audience: jwt.Audience{"mirage"}, Expiry: expiry}
		token, err := jwt.Signed(signer).Claims(claims).Serialize()
		rig.Must(t, err)
		return token
	}
}

func TestAPageEndsWithTheTokenThatOpenedIt(t *testing.T) {
	home := rig.New(t)
	server, ownToken := serveHTTP(t, home)
	defer home.Run("view", "--stop")
	issue := trustIssuer(t, home)
	newToken := func() string { return strings.TrimSpace(home.Run("mcp", "token", "ci", "--profile", "default")) }
	awaitEnd := func(what, page string) {
		t.Helper()
		rig.Eventually(t, "the page of "+what+" has ended", func() bool { return statusOf(t, page) == 0 })
	}

	own, named := openPage(t, server, ownToken), openPage(t, server, newToken())
	replacement := newToken()
	rig.Equal(t, "the page of a replaced token works", statusOf(t, named) == http.StatusOK, false)
	awaitEnd("a replaced token", named)
	named = openPage(t, server, replacement)

	earlier := openPage(t, server, issue(time.Hour))
	later := openPage(t, server, issue(2*time.Hour))
	awaitEnd("the subject's earlier JWT", earlier)
	// A request is accepted up to a minute after its JWT expires, to allow for the issuer's clock.
	// It cannot open a page in that minute.
	contains(t, callView(t, server, issue(-time.Second)), "has expired")

	home.Run("config", "set", "http.jwt.subjects", "bob")
	awaitEnd("a subject that was removed", later)
	contains(t, callView(t, server, issue(time.Hour)), "does not accept the subject")

	rig.Equal(t, "the page of the server's token", statusOf(t, own), http.StatusOK)
	rig.Must(t, os.WriteFile(home.Path("mcp-token"), []byte("another-token-of-the-server\n"), 0o600))
	serveHTTP(t, home)
	awaitEnd("the server's last token", own)
	rig.Equal(t, "the page of a token that holds", statusOf(t, named), http.StatusOK)
}

func TestNarrowProfilesOpenAndEndAPageOfTheirOwn(t *testing.T) {
	home := rig.New(t)
	home.Env = append(home.Env, "BROWSER=false")
	defer home.Run("view", "--stop")
	home.Run("create", "private")
	persons := strings.TrimSpace(home.Run("view"))
	for profile, snapshots := range map[string]int{"readonly": http.StatusOK, "sandbox": http.StatusNotFound} {
		server := home.MCP(t.TempDir(), "--profile", profile)
		page := rig.Call[struct{ URL string }](server, "vm_view", "{}").URL
		rig.Equal(t, "the page under "+profile, statusOf(t, page), http.StatusOK)
		personsVM := strings.Replace(page, "/?", "/vms/private/snapshots?", 1)
		rig.Equal(t, "a person's VM under "+profile, statusOf(t, personsVM), snapshots)
		do(server, "vm_view", `{"stop":true,"name":"deleted"}`)
		rig.Equal(t, "the page once it is ended", statusOf(t, page), 0)
	}
	rig.Equal(t, "the person's page", statusOf(t, persons), http.StatusOK)
}
