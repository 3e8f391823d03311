package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/mirage/mirage/pkg/internal/net/splice"
)

const maxProxyReply = 16 << 10

// Proxy is the host's choice of proxies: HTTP_PROXY for port 80, and HTTPS_PROXY
// for every other TCP port. The zero value is none.
type Proxy struct {
	choose func(*url.URL) (*url.URL, error)
}

// NewProxy takes the values of HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
func NewProxy(forHTTP, forOthers, except string) Proxy {
	config := httpproxy.Config{HTTPProxy: forHTTP, HTTPSProxy: forOthers, NoProxy: except}
	return Proxy{config.ProxyFunc()}
}

// ProxyFromEnvironment reads the usual variables. The front that starts a supervisor
// has folded ALL_PROXY and the settings into them.
func ProxyFromEnvironment() Proxy {
	config := httpproxy.FromEnvironment()
	return NewProxy(config.HTTPProxy, config.HTTPSProxy, config.NoProxy)
}

// route returns the proxy for a destination, or nil.
func (p Proxy) route(host string, port uint16) *url.URL {
	if p.choose == nil {
		return nil
	}
	target := &url.URL{Scheme: "https", Host: hostPort(host, port)}
	if port == PortHTTP {
		target.Scheme = "http"
	}
	via, _ := p.choose(target) // fails only in a CGI program
	return via
}

func (p Proxy) serves(host string) bool {
	return p.route(host, PortHTTPS) != nil || p.route(host, PortHTTP) != nil
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return f(ctx, network, address)
}

func (f dialFunc) Dial(network, address string) (net.Conn, error) {
	return f(context.Background(), network, address)
}

func (p Proxy) connect(
	ctx context.Context, dial dialFunc, host string, port uint16,
) (net.Conn, error) {
	via := p.route(host, port)
	conn, err := connectVia(ctx, dial, via, host, port)
	if err != nil {
		return nil, fmt.Errorf("through the proxy %s: %w", via.Host, err)
	}
	return conn, nil
}

// defaultProxyPorts has a port for each scheme that a proxy may have.
var defaultProxyPorts = map[string]string{
	"http":    "80",
	"https":   "443",
	"socks5":  "1080",
	"socks5h": "1080",
}

func connectVia(
	ctx context.Context, dial dialFunc, via *url.URL, host string, port uint16,
) (net.Conn, error) {
	defaultPort, ok := defaultProxyPorts[via.Scheme]
	if !ok {
		return nil, fmt.Errorf("its scheme %q is none of http, https and socks5", via.Scheme)
	}
	address := net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), defaultPort))
	socket, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// The handshakes below take no context, so closing the socket is what interrupts them.
	disarm := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer disarm()
	conn := socket
	if via.Scheme == "https" {
		config := &tls.Config{ServerName: via.Hostname(), MinVersion: tls.VersionTLS12}
		conn = tls.Client(socket, config)
	}
	switch {
	case via.Scheme == "socks5" || via.Scheme == "socks5h":
		err = socksTunnel(conn, via, hostPort(host, port))
	case port == PortHTTP:
		return &HTTPProxyConn{
			Conn:          conn,
			origin:        "http://" + host,
			authorization: authorization(via),
		}, nil
	default:
		err = httpTunnel(conn, via, hostPort(host, port))
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func socksTunnel(conn net.Conn, via *url.URL, target string) error {
	useConn := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	socks, err := proxy.FromURL(via, dialFunc(useConn))
	if err != nil {
		return err
	}
	_, err = socks.Dial("tcp", target)
	return err
}

func httpTunnel(conn net.Conn, via *url.URL, target string) error {
	_, err := fmt.Fprintf(conn,
		"CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", target, authorization(via))
	if err != nil {
		return err
	}
	head, err := readReplyHead(conn)
	if err != nil {
		return err
	}
	request := &http.Request{Method: http.MethodConnect}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d; a host in NO_PROXY is dialled directly", reply.StatusCode)
	}
	return nil
}

// readReplyHead reads up to and including the first blank line. It reads one byte at a time,
// because what follows belongs to the tunnel.
func readReplyHead(conn io.Reader) ([]byte, error) {
	var head []byte
	next := make([]byte, 1)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if len(head) == maxProxyReply {
			return nil, errors.New("its reply is too long")
		}
		if _, err := io.ReadFull(conn, next); err != nil {
			return nil, err
		}
		head = append(head, next[0])
	}
	return head, nil
}

// authorization returns the header line with the proxy's credentials, or "" if it has none.
func authorization(via *url.URL) string {
	if via.User == nil {
		return ""
	}
	password, _ := via.User.Password()
	credentials := []byte(via.User.Username() + ":" + password)
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString(credentials) + "\r\n"
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// HTTPProxyConn is what Dial returns for port 80 behind an HTTP proxy, since few
// proxies tunnel to that port. It leads to the proxy itself, so every request
// must begin with RequestLine, and nothing but requests may be sent.
type HTTPProxyConn struct {
	net.Conn
	origin, authorization string
}

// CloseWrite passes a half-close on to the proxy.
func (c *HTTPProxyConn) CloseWrite() error {
	splice.CloseWrite(c.Conn)
	return nil
}

// RequestLine returns the start of a request for a path of the checked host.
func (c *HTTPProxyConn) RequestLine(request *http.Request) string {
	path := request.URL.RequestURI()
	if path[0] != '/' {
		path = "/"
	}
	return fmt.Sprintf("%s %s%s %s\r\n%s",
		request.Method, c.origin, path, request.Proto, c.authorization)
}
