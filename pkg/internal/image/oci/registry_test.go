package oci

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

type recorder struct{ requests int }

func (r *recorder) RoundTrip(*http.Request) (*http.Response, error) {
	r.requests++
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	for address, want := range map[string]int{
		"https://registry.test/v2/":   1,
		"http://127.0.0.1:5000/v2/":   1,
		"http://[::1]:5000/v2/":       1,
		"http://localhost:5000/v2/":   1,
		"http://listed.test:5000/v2/": 1,
		"http://listed.test/v2/":      0,
		"http://192.0.2.1:5000/v2/":   0,
		"http://localhost.test/v2/":   0,
	} {
		next := &recorder{}
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		reply, err := tlsOnly{next: next, exempt: []string{"listed.test:5000"}}.RoundTrip(request)
		if err == nil {
			_ = reply.Body.Close()
		}
		if next.requests != want || (err == nil) != (want == 1) {
			t.Errorf("%s: %d requests, %v; want %d", address, next.requests, err, want)
		}
	}
}

func TestAMirrorIsNeverAnAccountOnDockerHub(t *testing.T) {
	ref, err := ParseReference("python:3.12")
	if err != nil {
		t.Fatal(err)
	}
	for mirror, valid := range map[string]bool{
		"": true, "cache:5000": true, "https://cache.test/hub": true,
		"cache": false, "cache/hub": false,
	} {
		if _, err := newEndpoint(ref, config.Registry{Mirror: mirror}, config.Proxy{}); (err == nil) != valid {
			t.Errorf("%q: %v", mirror, err)
		}
	}
}

func TestWhichHostsOfARedirectCountAsPrivate(t *testing.T) {
	for host, want := range map[string]bool{
		"10.1.2.3": true, "127.0.0.1": true, "0.0.0.0": true, "fe80::1%eth0": true, "fd00::1": true,
		"::ffff:192.168.0.1": true, "127.1": true, "0x7f000001": true, "2130706433": true,
		"192.0.2.1": false, "2001:db8::1": false, "storage.test": false, "s3.1.test": false, "minio2": false,
	} {
		if got := mayBePrivateAddress(host); got != want {
			t.Errorf("%s: got %t", host, got)
		}
	}
}
