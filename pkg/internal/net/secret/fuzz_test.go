package secret

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/http/httpguts"

	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// quotingServer stands in for the network. It reads each request as a server
// would, and answers with all of it.
type quotingServer struct {
	// hosts has each name by which a request was routed.
	hosts []string
	// authorization is the header as it was last sent.
	authorization string
}

func (s *quotingServer) RoundTrip(request *http.Request) (*http.Response, error) {
	var sent bytes.Buffer
	if err := request.Write(&sent); err != nil {
		return nil, err
	}
	s.hosts = append(s.hosts, request.URL.Host)
	if received, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent.Bytes()))); err == nil {
		s.hosts = append(s.hosts, received.Host)
	}
	s.authorization = request.Header.Get("Authorization")
	return &http.Response{
		StatusCode: http.StatusOK, ContentLength: int64(sent.Len()),
		Header: http.Header{"Quote": {s.authorization}}, Body: io.NopCloser(iotest.HalfReader(&sent)),
	}, nil
}

// Whatever a guest asks, the value goes only to its host and never comes back.
func FuzzRequest(f *testing.F) {
	store := NewStore(store.Home{Dir: f.TempDir()})
	if _, err := store.Set("TOKEN", []string{"example.com"}, []byte(canary), nil); err != nil {
		f.Fatal(err)
	}
	injector := NewInjector(store, "test", nil)
	if err := injector.SetSecrets(f.Context(), []string{"TOKEN"}); err != nil {
		f.Fatal(err)
	}
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+Placeholder("TOKEN")))
	for _, target := range []string{"/a?b", "//other.test/", "https://other.test/", "a:https://other.test/", "*"} {
		for _, authorization := range []string{"Bearer " + Placeholder("TOKEN"), basic} {
			f.Add("GET " + target + " HTTP/1.1\r\nHost: example.com\r\nAuthorization: " + authorization + "\r\n\r\n")
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
		if err != nil {
			return
		}
		server, reply := &quotingServer{}, httptest.NewRecorder()
		relay{injector, "example.com", 443, server}.ServeHTTP(reply, request)

		for _, host := range server.hosts {
			// A server answers a request that names no host itself.
			if name, _ := egress.CleanName((&url.URL{Host: host}).Hostname()); name != "example.com" && host != "" {
				t.Fatalf("the request was routed to %q", host)
			}
		}
		seen := reply.Body.String() + reply.Header().Get("Quote")
		_, encoded, _ := strings.Cut(server.authorization, " ")
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		inBasic := bytes.Contains(decoded, []byte(canary)) && strings.Contains(seen, encoded)
		if strings.Contains(seen, canary) || inBasic {
			t.Fatalf("the guest saw %q", seen)
		}
	})
}

// A value that is accepted fits in a header, and is hidden in a reply.
func FuzzValue(f *testing.F) {
	for _, seed := range []string{canary, "\xef\xbb\xbf token\r\n", "\xff\xfet\x00", "a\nb", "\u0085"} {
		f.Add([]byte(seed))
	}
	store := NewStore(store.Home{Dir: f.TempDir()})
	f.Fuzz(func(t *testing.T, value []byte) {
		if _, err := store.Set("TOKEN", []string{"example.com"}, value, nil); err != nil {
			return
		}
		stored, err := store.load("TOKEN")
		if err != nil || len(stored.Value) == 0 || !httpguts.ValidHeaderFieldValue(string(stored.Value)) {
			t.Fatalf("stored %q, %v", stored.Value, err)
		}
		shown := newSwap([]record{stored}).hide(string(stored.Value))
		if len(stored.Value) >= minHiddenSize && shown != Placeholder("TOKEN") {
			t.Fatalf("%q is shown as %q", stored.Value, shown)
		}
	})
}
