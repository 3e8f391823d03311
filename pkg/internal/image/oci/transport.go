package oci

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// tlsOnly keeps credentials and images off plain HTTP, to which the library
// falls back for any private address.
type tlsOnly struct {
	next   http.RoundTripper
	exempt []string
}

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	address, _ := netip.ParseAddr(request.URL.Hostname())
	isLoopback := address.IsLoopback() || request.URL.Hostname() == "localhost"
	if request.URL.Scheme == "https" || isLoopback || slices.Contains(t.exempt, request.URL.Host) {
		return t.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close()
	}
	return nil, errors.New("plain HTTP is allowed only for loopback, and for the hosts in " +
		config.InsecureRegistriesVariable + " or the setting registry.insecure")
}

// waitingTransport repeats a request after the wait that a busy registry asks for.
type waitingTransport struct{ next http.RoundTripper }

func (t waitingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	hasBody := request.Body != nil && request.Body != http.NoBody
	if hasBody && request.GetBody == nil {
		return t.next.RoundTrip(request) // its content cannot be sent again
	}
	sent := false
	return download.WaitWhileBusy(request.Context(), request.URL.Host, func() (*http.Response, error) {
		try := request.Clone(request.Context())
		if sent && hasBody {
			body, err := request.GetBody()
			if err != nil {
				return nil, err
			}
			try.Body = body
		}
		sent = true
		return t.next.RoundTrip(try)
	})
}

// stallTimeoutConn fails once nothing has passed for stallTimeout.
type stallTimeoutConn struct{ net.Conn }

func dialWithStallTimeout(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 15 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return stallTimeoutConn{conn}, nil
}

func (c stallTimeoutConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(p)
}

func (c stallTimeoutConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(p)
}
