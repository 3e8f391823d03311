package readiness

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const maxHeaderBytes = 256 << 10

// HTTP holds once a GET of a URL on the guest's loopback is answered with a status below 400.
// hostname is the guest's own, which may stand for localhost.
func HTTP(text, hostname string) (Check, error) {
	address, port, err := parseURL(text, hostname)
	if err != nil {
		return Check{}, err
	}
	try := func(ctx context.Context, guest Guest) error { return get(ctx, guest, address, port) }
	// The query and the user are left out, since they may hold a credential.
	subject := address.Scheme + "://" + address.Host + address.EscapedPath()
	return Check{Subject: subject, UsesGuest: true, Try: try}, nil
}

// WithScheme puts http:// before a URL that has no scheme.
func WithScheme(text string) string {
	text = strings.TrimSpace(text)
	if before, _, _ := strings.Cut(text, "/"); !strings.HasSuffix(before, ":") {
		return "http://" + text
	}
	return text
}

// parseURL takes a URL from which the scheme, or the scheme and the host, may be missing.
func parseURL(text, hostname string) (address *url.URL, port int, err error) {
	address, err = url.Parse(WithScheme(text))
	if err != nil {
		return nil, 0, invalidURL(errors.Unwrap(err).Error())
	}
	defaultPort, isKnown := map[string]string{"http": "80", "https": "443"}[address.Scheme]
	if !isKnown || address.Opaque != "" {
		return nil, 0, invalidURL("it is neither http nor https")
	}
	port, err = strconv.Atoi(cmp.Or(address.Port(), defaultPort))
	if err != nil || port < 1 || port > 65535 {
		return nil, 0, invalidURL("its port is not between 1 and 65535")
	}
	if address.Hostname() == "" {
		address.Host = net.JoinHostPort("localhost", strconv.Itoa(port))
	}
	if !isLocalhost(address.Hostname(), hostname) {
		const format = "the URL must be on the guest's localhost, and %.80q is another host"
		return nil, 0, errdefs.New(api.CodeInvalidArgument, format, address.Hostname()).
			WithHint("Write it as the guest would, such as http://localhost:8080/health. " +
				"To wait for another host, have the guest ask it with --exec (exec).")
	}
	return address, port, nil
}

func invalidURL(reason string) error {
	return errdefs.New(api.CodeInvalidArgument, "the URL is not valid: %.200s", reason).
		WithHint("Write it as the guest would, such as http://localhost:8080/health.")
}

func isLocalhost(host, hostname string) bool {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	names := []string{"localhost", "127.0.0.1", "0.0.0.0", "::1", "::", hostname}
	return slices.Contains(names, host) || strings.HasSuffix(host, ".localhost")
}

// get makes one request. Its transport has no proxy, and no way to connect but the guest's port.
func get(ctx context.Context, guest Guest, address *url.URL, port int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, tryTimeout, fmt.Errorf("no answer within %s", tryTimeout))
	defer cancel()
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := guest.Dial(ctx, port)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			return guestConn{conn}, nil
		},
		// The peer is known to be the guest, whose certificate is mostly its own work.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // see above
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	if address.User != nil {
		password, _ := address.User.Password()
		request.SetBasicAuth(address.User.Username(), password)
	}
	// Unlike a client, a transport follows no redirect.
	response, err := transport.RoundTrip(request)
	if _, isMirages := errors.AsType[*api.Error](err); isMirages {
		return err
	}
	if err != nil {
		return errors.New(wire.Printable(err.Error())) // It may quote the server.
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the status is %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// guestConn is a net.Conn without deadlines. The request's context closes it.
type guestConn struct{ io.ReadWriteCloser }

func (guestConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (guestConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (guestConn) SetDeadline(time.Time) error      { return nil }
func (guestConn) SetReadDeadline(time.Time) error  { return nil }
func (guestConn) SetWriteDeadline(time.Time) error { return nil }
