package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	// transfers is how many blobs travel at once.
	transfers = 3
	// stallLimit is how long a connection may carry nothing either way.
	stallLimit = 2 * time.Minute
	tries      = 3
	firstPause = 200 * time.Millisecond
	userAgent  = "mirage"
)

// endpoint is a reference together with the way to its registry.
type endpoint struct {
	ref Reference
	// target is ref as it is asked for, which may be at a mirror.
	target      name.Reference
	transport   http.RoundTripper
	credentials credentials
	pool        *http.Transport
}

type settingsKey struct{}

// WithSettings returns a context whose pulls and pushes follow the settings, wherever
// no variable is set. Proxies come from download.WithProxy.
func WithSettings(ctx context.Context, settings config.Registry) context.Context {
	return context.WithValue(ctx, settingsKey{}, settings)
}

func pullSettings(ctx context.Context) config.Registry {
	settings, _ := ctx.Value(settingsKey{}).(config.Registry)
	return settings.InForce()
}

// pushSettings have no mirror, which serves only pulls.
func pushSettings(ctx context.Context) config.Registry {
	return config.Registry{Insecure: pullSettings(ctx).Insecure}
}

func newEndpoint(ref Reference, settings config.Registry) (*endpoint, error) {
	mirror, insecure := settings.Mirror, settings.Insecure
	host := ref.Registry()
	if mirror != "" && ref.onDockerHub() {
		host = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(mirror, "https://"), "http://"), "/")
	}
	var flags []name.Option
	if slices.Contains(insecure, host) {
		flags = append(flags, name.Insecure)
	}
	target, err := name.ParseReference(host+strings.TrimPrefix(ref.name.Name(), ref.Registry()), flags...)
	// The library takes a name without a dot or a port for an account on Docker Hub.
	if first, _, _ := strings.Cut(host, "/"); err != nil || !strings.ContainsAny(first, ".:") && target.Context().RegistryStr() != first {
		return nil, errdefs.New(api.CodeInvalidArgument, "the mirror %q is not a registry", config.HideLogin(mirror)).
			WithHint("Write HOST:PORT, or a HOST with a dot in it, in %s or the setting registry.mirror.", config.RegistryMirrorVariable)
	}
	if err := checkCredentialFiles(); err != nil {
		return nil, err
	}
	authorities, err := authoritiesFor(target.Context().RegistryStr())
	if err != nil {
		return nil, err
	}
	pool := &http.Transport{
		Proxy: download.ProxyFor, DialContext: dialWatched, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: transfers,
		TLSClientConfig: &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: 20 * time.Second,
	}
	return &endpoint{ref: ref, target: target, transport: waitingTransport{tlsOnly{pool, insecure}}, pool: pool}, nil
}

func (e *endpoint) options() []remote.Option {
	return []remote.Option{
		remote.WithTransport(e.transport),
		remote.WithAuthFromKeychain(&e.credentials),
		remote.WithUserAgent(userAgent),
		remote.WithRetryBackoff(remote.Backoff{Duration: firstPause, Factor: 4, Jitter: 0.1, Steps: tries}),
	}
}

// Close drops the connections that were kept for reuse.
func (e *endpoint) Close() error {
	e.pool.CloseIdleConnections()
	return nil
}

// authoritiesFor adds the certificates that Docker trusts for a registry to the
// host's own. It returns nil, which means the host's, when there are none.
func authoritiesFor(registry string) (pool *x509.CertPool, err error) {
	for _, dir := range []string{"/etc/docker", dockerFolder()} {
		dir = filepath.Join(dir, "certs.d", registry)
		files, _ := fs.Glob(os.DirFS(dir), "*.crt") // the pattern is sound
		for _, file := range files {
			if pool == nil {
				if pool, err = x509.SystemCertPool(); err != nil {
					return nil, err
				}
			}
			pem, err := textfile.ReadFile(filepath.Join(dir, file), 16<<20)
			if err != nil {
				return nil, err
			}
			if !pool.AppendCertsFromPEM(pem) {
				return nil, errdefs.New(api.CodeInvalidArgument, "%s holds no PEM certificate", filepath.Join(dir, file))
			}
		}
	}
	return pool, nil
}

// tlsOnly keeps credentials and images off plain HTTP, to which the library
// falls back for any private address.
type tlsOnly struct {
	next   http.RoundTripper
	exempt []string
}

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	address, _ := netip.ParseAddr(request.URL.Hostname())
	if request.URL.Scheme == "https" || address.IsLoopback() || request.URL.Hostname() == "localhost" || slices.Contains(t.exempt, request.URL.Host) {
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

// watchedConn fails once nothing has passed for stallLimit.
type watchedConn struct{ net.Conn }

func dialWatched(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 15 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn}, nil
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(p)
}
