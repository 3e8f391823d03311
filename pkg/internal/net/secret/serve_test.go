package secret

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

const canary = "canary-8f14e45fceea"

// intercept returns a client whose connections an injector serves, the injector,
// and the requests that the real example.com receives. That server quotes them.
func intercept(t *testing.T, http2 bool) (*http.Client, *Injector, <-chan *http.Request) {
	t.Helper()
	received := make(chan *http.Request, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received <- r
		quote := r.Header.Get("Authorization")
		w.Header().Set("Trailer", "Late-Quote")
		w.Header().Set("Quote", quote)
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = fmt.Fprintf(packed, "you sent %s", quote)
		_ = packed.Close()
		w.Header().Set("Late-Quote", quote)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = http2, silentLog()
	server.StartTLS()
	t.Cleanup(server.Close)

	store := NewStore(store.Home{Dir: t.TempDir()})
	_, _ = store.Set("TOKEN", []string{"example.com"}, []byte(canary), nil)
	_, _ = store.Set("ELSEWHERE", []string{"other.test"}, []byte("elsewhere's value"), nil)
	_, _ = store.Set("NOT_GIVEN", []string{"example.com"}, []byte("another VM's value"), nil)
	serversAuthority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	injector := NewInjector(store, "test", serversAuthority)
	if err := injector.SetSecrets(t.Context(), []string{"TOKEN", "ELSEWHERE"}); err != nil {
		t.Fatal(err)
	}
	_, certificate := injector.ForGuest()
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)

	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: trusted},
		ForceAttemptHTTP2: http2,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				defer far.Close()
				host := strings.TrimSuffix(address, ":443")
				injector.Serve(t.Context(), far, host, 443, func(ctx context.Context) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
				})
			}()
			return near, nil
		},
	}}, injector, received
}

// send returns all that the guest sees of the reply.
func send(t *testing.T, client *http.Client, url string, prepare func(*http.Request)) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.Header.Set("Authorization", "Bearer "+Placeholder("TOKEN"))
	prepare(request)
	reply, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	seen, err := httputil.DumpResponse(reply, true)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(string(seen), reply.Trailer)
}

func TestOnlyBoundSecretsGoIntoHeaders(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		client, _, received := intercept(t, http2)
		others := Placeholder("ELSEWHERE") + Placeholder("NOT_GIVEN")
		seen := send(t, client, "https://example.com/?a;key="+Placeholder("TOKEN"), func(r *http.Request) {
			r.Header.Set("Others", others)
		})
		got := <-received
		if got.Header.Get("Authorization") != "Bearer "+canary || got.Header.Get("Others") != others ||
			got.URL.RawQuery != "a;key="+Placeholder("TOKEN") || got.ProtoAtLeast(2, 0) != http2 {
			t.Errorf("the server got %s %s %v", got.Proto, got.URL, got.Header)
		}
		if strings.Contains(seen, canary) || strings.Count(seen, Placeholder("TOKEN")) < 3 {
			t.Errorf("the guest saw %s", seen)
		}
	}
}

func TestBasicAuthentication(t *testing.T) {
	client, _, received := intercept(t, false)
	seen := send(t, client, "https://example.com/", func(r *http.Request) {
		r.SetBasicAuth("git", Placeholder("TOKEN"))
	})
	got := <-received
	_, password, _ := got.BasicAuth()
	if password != canary || strings.Contains(seen, got.Header.Get("Authorization")) {
		t.Errorf("the server got %q, and the guest saw %s", password, seen)
	}
}

func TestTheValueGoesNowhereElse(t *testing.T) {
	client, injector, received := intercept(t, false)
	seen := send(t, client, "https://example.com/", func(r *http.Request) { r.Host = "other.test" })
	if !strings.Contains(seen, "421") {
		t.Errorf("a request for another host got %s", seen)
	}
	seen = send(t, client, "https://other.test/", func(*http.Request) {})
	if !strings.Contains(seen, "502") || !strings.Contains(seen, "certificate") {
		t.Errorf("a server without the host's certificate got %s", seen)
	}
	if len(received) > 0 {
		t.Fatalf("the server got %v", <-received)
	}
	_ = injector.store.Remove("TOKEN")
	send(t, client, "https://example.com/", func(*http.Request) {})
	if got := (<-received).Header.Get("Authorization"); got != "Bearer "+Placeholder("TOKEN") {
		t.Errorf("after its removal the server got %q", got)
	}
}

func TestHidingDoesNotDependOnHowABodyIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[ab]{8,10}`).Draw(t, "value")
		parts := rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "c", value, value[:5]})).Draw(t, "parts")
		var readers []io.Reader
		for _, part := range parts {
			readers = append(readers, iotest.HalfReader(strings.NewReader(part)))
		}
		swap := newSwap([]record{{Info: Info{Name: "A"}, Value: []byte(value)}})
		got, err := io.ReadAll(swap.hideInBody(io.NopCloser(io.MultiReader(readers...))))
		want := strings.ReplaceAll(strings.Join(parts, ""), value, Placeholder("A"))
		if !bytes.Equal(got, []byte(want)) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	})
}
