package secret

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

const (
	headTimeout  = time.Minute
	idleTimeout  = 5 * time.Minute
	maxHeadSize  = 128 << 10
	maxH2Streams = 100
)

// Serve answers a guest's TLS connection in the name of a host that the injector Covers. It
// sends each request on to the real server, with the secrets put in. dial connects to that
// server, whose certificate must be valid for host. Serve follows no redirect.
func (i *Injector) Serve(
	ctx context.Context, guest net.Conn, host string, port uint16,
	dial func(context.Context) (net.Conn, error),
) {
	i.mu.Lock()
	authority := i.authority
	i.mu.Unlock()
	leaf, err := authority.issue(host)
	if err != nil {
		return
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx)
		},
		TLSClientConfig: &tls.Config{
			ServerName: host,
			RootCAs:    i.roots(),
			MinVersion: tls.VersionTLS12,
		},
		TLSHandshakeTimeout: headTimeout,
		ForceAttemptHTTP2:   true,
		MaxConnsPerHost:     4,
	}
	defer transport.CloseIdleConnections()

	listener := newOneConn(guest)
	disarm := context.AfterFunc(ctx, func() { _ = listener.Close() })
	defer disarm()
	server := &http.Server{
		Handler: relay{injector: i, host: host, port: port, transport: transport},
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{leaf},
			MinVersion:   tls.VersionTLS12,
		},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeadSize,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxH2Streams},
		ErrorLog:          silentLog(),
	}
	_ = server.ServeTLS(listener, "", "") // returns when the connection has closed
}

// silentLog keeps net/http from quoting requests and replies anywhere.
func silentLog() *log.Logger { return log.New(io.Discard, "", 0) }

// relay makes a guest's requests again, with the secrets in them.
type relay struct {
	injector  *Injector
	host      string
	port      uint16
	transport http.RoundTripper
}

func (r relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	name, _ := egress.CleanName((&url.URL{Host: request.Host}).Hostname())
	// An opaque target is sent on as it is. "a:https://other/" would name another host
	// to a server that several share.
	if name != r.host || request.Method == http.MethodConnect || request.URL.Opaque != "" {
		message := "mirage: this connection carries requests for " + r.host + " only"
		http.Error(w, message, http.StatusMisdirectedRequest)
		return
	}
	swap := newSwap(r.injector.bound(r.host, r.port))
	proxy := httputil.ReverseProxy{
		Transport: r.transport,
		ErrorLog:  silentLog(),
		Rewrite: func(proxied *httputil.ProxyRequest) {
			out := proxied.Out
			out.URL.Scheme = "https"
			out.URL.Host = net.JoinHostPort(r.host, strconv.Itoa(int(r.port)))
			// ReverseProxy drops the parameters that it cannot parse, so put them back.
			out.URL.RawQuery = request.URL.RawQuery
			// Without this header the transport asks for gzip and unpacks it, so that the
			// reply can be searched for secrets.
			out.Header.Del("Accept-Encoding")
			swap.inject(out.Header)
		},
		ModifyResponse: func(response *http.Response) error {
			swap.hideInHeader(response.Header)
			hasBody := response.StatusCode != http.StatusSwitchingProtocols &&
				request.Method != http.MethodHead && response.ContentLength != 0
			if hasBody {
				// Hiding a value changes the length.
				response.Header.Del("Content-Length")
				response.ContentLength = -1
				response.Body = swap.hideInBody(response.Body)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			message := fmt.Sprintf("mirage: %s: %s", r.host, swap.hide(err.Error()))
			http.Error(w, message, http.StatusBadGateway)
		},
	}
	// Without this, an HTTP/1 reply that starts early cuts the request's body short.
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy.ServeHTTP(hidingWriter{ResponseWriter: w, swap: swap}, request)
	swap.hideInHeader(w.Header()) // the trailers
}

// hidingWriter covers informational replies, which bypass ModifyResponse.
type hidingWriter struct {
	http.ResponseWriter
	swap *swap
}

func (w hidingWriter) WriteHeader(status int) {
	w.swap.hideInHeader(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w hidingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// oneConn is a connection and also a listener, because http.Server serves only listeners.
// Accept returns the connection once, and then waits until it is closed.
type oneConn struct {
	net.Conn
	accepted bool
	closing  sync.Once
	closed   chan struct{}
}

func newOneConn(conn net.Conn) *oneConn {
	return &oneConn{Conn: conn, closed: make(chan struct{})}
}

func (c *oneConn) Accept() (net.Conn, error) {
	if !c.accepted {
		c.accepted = true
		return c, nil
	}
	<-c.closed
	return nil, net.ErrClosed
}

// Close leaves the connection to its owner, who knows whether to end or reset it.
func (c *oneConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}

func (c *oneConn) Addr() net.Addr { return c.LocalAddr() }
