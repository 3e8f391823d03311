package buildfiles

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/idna"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/hostdns"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

const (
	maxRedirects  = 10
	maxHeaderSize = 128 << 10
	// silenceTimeout is how long a server may send nothing.
	silenceTimeout = 2 * time.Minute
)

// webClient makes requests through the gate that a guest's connections pass. So each lookup
// and each connection, also after a redirect, is judged as a guest's would be.
type webClient struct {
	gate        *egress.Gate
	authorities *x509.CertPool
	// refusal is the last that the gate has recorded.
	refusal egress.Event
}

func (d Downloader) newClient() (*webClient, error) {
	policy, err := egress.NewPolicy(d.Network)
	if err != nil {
		return nil, err
	}
	if d.Network.Mode == api.NetBridged {
		return nil, errdefs.New(api.CodeUnsupported, "ADD cannot use a bridged network").
			WithHint("Download the file in a RUN step, or build with --net public (net).")
	}
	if !policy.Online() {
		return nil, errdefs.New(api.CodeDenied, "the build has no network").
			WithHint("Build with --net public (net), or with --net allowlist (net) and --allow HOST (allow).")
	}
	world := egress.HostWorld(hostdns.New())
	if d.world != nil {
		world = *d.world
	}
	proxy := d.Proxy.ForGuests()
	world.Proxy = egress.NewProxy(proxy.HTTP, proxy.HTTPS, strings.Join(proxy.NoProxy, ","))
	client := &webClient{authorities: secret.HostRootsWith(d.TrustPEM)}
	client.gate = egress.NewGate(world, func(event egress.Event) {
		if event.Verdict == egress.Refused {
			client.refusal = event
		}
	})
	client.gate.SetPolicy(policy)
	return client, nil
}

func isWebURL(address *url.URL) bool {
	return (address.Scheme == "http" || address.Scheme == "https") && address.Hostname() != ""
}

// get follows redirects. If there is a kept download, it asks only for a newer one.
// It does without an http.Client, whose errors and Referer header repeat the URL.
func (c *webClient) get(ctx context.Context, address *url.URL, kept *download) (*http.Response, error) {
	for range maxRedirects + 1 {
		response, err := c.roundTrip(newRequest(ctx, address, kept))
		if err != nil {
			return nil, err
		}
		location := response.Header.Get("Location")
		if response.StatusCode/100 != 3 || response.StatusCode == http.StatusNotModified || location == "" {
			return response, nil
		}
		_ = response.Body.Close()
		next, err := address.Parse(location)
		if err != nil || !isWebURL(next) {
			return nil, errors.New("the server redirects to something that is not an HTTP URL")
		}
		if next.User == nil && next.Scheme == address.Scheme && next.Host == address.Host {
			next.User = address.User
		}
		address = next
	}
	return nil, errors.New("the server redirects too often")
}

func newRequest(ctx context.Context, address *url.URL, kept *download) *http.Request {
	request := &http.Request{Method: http.MethodGet, URL: address, Header: http.Header{}, Proto: "HTTP/1.1"}
	request.Header.Set("User-Agent", "mirage")
	if address.User != nil {
		password, _ := address.User.Password()
		request.SetBasicAuth(address.User.Username(), password)
	}
	// A redirect may lead to another file than last time, of which the kept one says nothing.
	// A tag still counts under another query, since a signed URL gets a new one each time.
	resource, query := hashURL(address)
	switch {
	case kept == nil || kept.Resource != resource:
	case kept.ETag != "":
		request.Header.Set("If-None-Match", kept.ETag)
	case kept.LastModified != "" && kept.Query == query:
		request.Header.Set("If-Modified-Since", kept.LastModified)
	}
	return request.WithContext(ctx)
}

func isConditional(request *http.Request) bool {
	return request.Header.Get("If-None-Match") != "" || request.Header.Get("If-Modified-Since") != ""
}

// roundTrip makes one request, on a connection of its own.
func (c *webClient) roundTrip(request *http.Request) (*http.Response, error) {
	conn, err := c.dial(request.Context(), request.URL)
	if errors.Is(err, egress.ErrRefused) {
		return nil, c.refused()
	}
	if err != nil {
		return nil, err
	}
	if proxy, isProxy := conn.(*egress.HTTPProxyConn); isProxy {
		if request.URL.Scheme != "http" {
			_ = conn.Close()
			return nil, errors.New("the proxy takes only plain HTTP for port 80")
		}
		conn = &proxiedConn{Conn: proxy, requestLine: proxy.RequestLine(request)}
	}
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return timedConn{conn}, nil },
		TLSClientConfig:        &tls.Config{RootCAs: c.authorities, MinVersion: tls.VersionTLS12},
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderSize,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		_ = conn.Close()
	}
	return response, err
}

func (c *webClient) dial(ctx context.Context, address *url.URL) (net.Conn, error) {
	defaultPort := egress.PortHTTP
	if address.Scheme == "https" {
		defaultPort = egress.PortHTTPS
	}
	port, err := strconv.ParseUint(cmp.Or(address.Port(), strconv.Itoa(defaultPort)), 10, 16)
	if err != nil || port == 0 {
		return nil, errdefs.New(api.CodeInvalidArgument, "the port is not between 1 and 65535").
			WithHint("Check the URL.")
	}
	name, addresses, err := c.resolve(ctx, address.Hostname())
	if err != nil {
		return nil, err
	}
	err = errors.New("the host's name has no address")
	for _, addr := range addresses {
		var conn net.Conn
		flow := egress.Flow{Protocol: egress.TCP, To: netip.AddrPortFrom(addr, uint16(port)), Claim: name}
		conn, err = c.gate.Dial(ctx, flow)
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// resolve returns the name under which a host is asked for, and its addresses.
func (c *webClient) resolve(ctx context.Context, host string) (string, []netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return host, []netip.Addr{addr.Unmap()}, nil
	}
	if ascii, err := idna.Lookup.ToASCII(host); err == nil {
		host = ascii
	}
	name, isName := egress.CleanName(host)
	if !isName {
		return "", nil, errdefs.New(api.CodeInvalidArgument, "%.100q is not the name of a host", host).
			WithHint("Check the URL.")
	}
	addresses, err := c.gate.Resolve(ctx, name)
	// The name is left to displayURL, since in a mistyped URL it is a part of the login.
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		return "", nil, errors.New("looking up the host: " + failure.Err)
	}
	return name, addresses, err
}

func (c *webClient) refused() error {
	event := c.refusal
	refusal := errdefs.New(api.CodeDenied,
		"the build's network rules refuse %s: %s", cmp.Or(event.Host, event.Address), event.Reason)
	if event.Allow == "" {
		return refusal.WithHint(
			"No rule allows that. A port of the host is %s:PORT, with --allow %[1]s:PORT (allow).",
			egress.HostName)
	}
	return refusal.WithHint("To allow that, build again with --allow %s (allow).", event.Allow)
}

// timedConn gives up on a server that has fallen silent.
type timedConn struct{ net.Conn }

func (c timedConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// proxiedConn replaces the first line that is written with the one that an HTTP proxy needs.
type proxiedConn struct {
	net.Conn
	// requestLine is empty once it has been sent.
	requestLine string
}

func (c *proxiedConn) Write(p []byte) (int, error) {
	if c.requestLine == "" {
		return c.Conn.Write(p)
	}
	_, rest, hasEnded := bytes.Cut(p, []byte("\n"))
	if !hasEnded {
		return len(p), nil
	}
	start := append([]byte(c.requestLine), rest...)
	c.requestLine = ""
	if _, err := c.Conn.Write(start); err != nil {
		return 0, err
	}
	return len(p), nil
}
