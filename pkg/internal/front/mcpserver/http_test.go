package mcpserver

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const endpoint = httpserver.MCPPath

// endpointUnderTest serves one tool, which tells a caller who it is.
type endpointUnderTest struct {
	*testing.T
	home, url string
	client    *http.Client
	calls     atomic.Int32
	// dirGiven is that of the last caller.
	dirGiven atomic.Bool
}

type identity struct {
	Owner string `json:"owner"`
}

func serve(t *testing.T, address, settings string) (*endpointUnderTest, error) {
	t.Helper()
	e := &endpointUnderTest{T: t, home: t.TempDir(), client: &http.Client{Transport: &http.Transport{}}}
	for name, profile := range map[string]string{"ann": "full", "bob": "readonly"} {
		settings += fmt.Sprintf("\n[http.tokens.%s]\nsha256 = %q\nprofile = %q",
			name, bearer.Hash(name+"-token"), profile)
	}
	check(t, os.WriteFile(store.Home{Dir: e.home}.SettingsFile(), []byte(settings), 0o600))
	whoami := op.Describe[struct{}, identity](op.Facts{Name: "whoami", Toolset: op.VM, Effect: op.Change})
	answer := op.CallerFunc(func(_ context.Context, req op.Request) (op.Result, error) {
		e.calls.Add(1)
		e.dirGiven.Store(req.Client.DirGiven)
		return op.NewResult(identity{req.Client.Owner()})
	})
	s := New(Options{
		Home: store.Home{Dir: e.home}, Toolsets: AllToolsets(), Operations: op.Catalog{whoami},
		Caller: answer, Load: load.NewTracker(load.DefaultLimits()),
	})
	ready, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- httpserver.ListenAndServe(t.Context(), httpserver.Options{
			Home:     s.Home,
			Load:     s.Load,
			Routes:   []httpserver.Route{s.HTTPRoute(t.Context())},
			Address:  address,
			Dir:      "/src/app",
			DirGiven: true,
			Token:    &config.Token{SHA256: bearer.Hash("own-token"), Profile: config.SandboxProfile},
			Ready:    func(url string) { ready <- url + endpoint },
		})
	}()
	select {
	case e.url = <-ready:
		t.Cleanup(func() { check(t, <-ended) })
		return e, nil
	case err := <-ended:
		return nil, err
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type headers = map[string]string

// post sends a request of the 2026 revision, which needs no handshake.
func (e *endpointUnderTest) post(method string, extra headers) (status int, body string) {
	e.Helper()
	request, err := http.NewRequestWithContext(e.Context(), http.MethodPost, e.url, strings.NewReader(
		`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":{"name":"whoami","_meta":{`+
			`"io.modelcontextprotocol/protocolVersion":"2026-07-28",`+
			`"io.modelcontextprotocol/clientCapabilities":{}}}}`))
	check(e.T, err)
	for _, set := range []headers{{
		"Content-Type": "application/json", "Accept": "application/json, text/event-stream",
		"Authorization":        "Bearer ann-token",
		"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": "whoami",
	}, extra} {
		for name, value := range set {
			request.Header.Set(name, value)
		}
	}
	request.Host = cmp.Or(extra["Host"], request.Host)
	response, err := e.client.Do(request)
	check(e.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(e.T, err)
	return response.StatusCode, string(text)
}

func (e *endpointUnderTest) expect(want int, extra headers) {
	e.Helper()
	before := e.calls.Load()
	status, body := e.post("tools/call", extra)
	if ran := e.calls.Load() > before; status != want || ran != (want == http.StatusOK) {
		e.Errorf("%v: status %d, want %d; the tool ran: %t; %s", extra, status, want, ran, body)
	}
}

func TestRequestsAreCheckedBeforeDispatch(t *testing.T) {
	e, err := serve(t, "0", "[http]\nhosts = ['mirage.test']\norigins = ['https://app.test']")
	check(t, err)
	if !strings.HasPrefix(e.url, "http://127.0.0.1:") {
		t.Errorf("listening on %s", e.url)
	}
	e.expect(http.StatusOK, nil)
	e.expect(http.StatusOK, headers{"Host": "Mirage.test:80", "Origin": "https://app.test"})
	e.expect(http.StatusUnauthorized, headers{"Authorization": ""})
	e.expect(http.StatusUnauthorized, headers{"Authorization": "Bearer wrong"})
	e.expect(http.StatusForbidden, headers{"Origin": "https://other.test"})
	e.expect(http.StatusForbidden, headers{"Origin": "null"})
	e.expect(http.StatusForbidden, headers{"Host": "other.test", "Origin": "http://other.test"})

	check(t, config.Unset(t.Context(), store.Home{Dir: e.home}, "http.tokens.ann"))
	e.expect(http.StatusUnauthorized, nil)
}

func TestTokenSelectsTheProfile(t *testing.T) {
	e, err := serve(t, "0", "")
	check(t, err)
	if _, body := e.post("tools/call", nil); !strings.Contains(body, "token:ann as full") {
		t.Errorf("got %s", body)
	}
	for token, offered := range map[string]bool{"ann-token": true, "bob-token": false} {
		status, body := e.post("tools/list", headers{"Authorization": "Bearer " + token})
		if status != http.StatusOK || strings.Contains(body, "whoami") != offered {
			t.Errorf("%s: %s", token, body)
		}
	}
}

func TestEachCallerHasItsOwnRate(t *testing.T) {
	e, err := serve(t, "0", "http.requests_per_minute = 1")
	check(t, err)
	e.expect(http.StatusOK, nil)
	e.expect(http.StatusTooManyRequests, nil)
	e.expect(http.StatusOK, headers{"Authorization": "Bearer bob-token"})
}

func TestTLS(t *testing.T) {
	if _, err := serve(t, "0.0.0.0:0", ""); !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("plain HTTP off loopback: %v", err)
	}

	// httptest has a certificate for 127.0.0.1, and a client that trusts it.
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	check(t, err)
	both := filepath.Join(t.TempDir(), "tls.pem")
	check(t, os.WriteFile(both, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	e, err := serve(t, ":0", fmt.Sprintf("[http]\ntls_cert = %q\ntls_key = %[1]q", both))
	check(t, err)
	e.client = donor.Client()
	e.expect(http.StatusOK, nil)
	e.expect(http.StatusOK, headers{"Host": donor.Certificate().DNSNames[0]})
}

func TestTheServersFolderIsGivenOnlyToItsOwnToken(t *testing.T) {
	e, err := serve(t, "0", "")
	check(t, err)
	for token, want := range map[string]bool{"own-token": true, "ann-token": false} {
		e.expect(http.StatusOK, headers{"Authorization": "Bearer " + token})
		if got := e.dirGiven.Load(); got != want {
			t.Errorf("%s: got %t, want %t", token, got, want)
		}
	}
}
