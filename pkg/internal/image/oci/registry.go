package oci

import (
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"net/http"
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
	// parallelTransfers is how many blobs travel at once.
	parallelTransfers = 3
	// stallTimeout is how long a connection may carry nothing either way.
	stallTimeout    = 2 * time.Minute
	maxAttempts     = 3
	firstRetryDelay = 200 * time.Millisecond
	userAgent       = "mirage"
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

// Client pulls from registries and pushes to them.
type Client struct {
	// Cache is the root of the cache that keeps the layers of pulls.
	Cache string
	// Registry and Proxy apply wherever no variable is set.
	Registry config.Registry
	Proxy    config.Proxy
}

func (c Client) pullEndpoint(ref Reference) (*endpoint, error) {
	return newEndpoint(ref, c.Registry.InForce(), c.Proxy)
}

// pushEndpoint ignores the mirror, which serves only pulls.
func (c Client) pushEndpoint(ref Reference) (*endpoint, error) {
	return newEndpoint(ref, config.Registry{Insecure: c.Registry.InForce().Insecure}, c.Proxy)
}

func newEndpoint(ref Reference, settings config.Registry, proxy config.Proxy) (*endpoint, error) {
	target, err := targetOf(ref, settings)
	if err != nil {
		return nil, err
	}
	if err := checkCredentialFiles(); err != nil {
		return nil, err
	}
	authorities, err := authoritiesFor(target.Context().RegistryStr())
	if err != nil {
		return nil, err
	}
	pool := &http.Transport{
		Proxy:               download.ProxyFunc(proxy),
		DialContext:         dialWithStallTimeout,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: parallelTransfers,
		TLSClientConfig:     &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 20 * time.Second,
	}
	return &endpoint{
		ref:       ref,
		target:    target,
		transport: waitingTransport{next: tlsOnly{next: pool, exempt: settings.Insecure}},
		pool:      pool,
	}, nil
}

// targetOf returns the reference to ask for. With a mirror, that replaces Docker Hub.
func targetOf(ref Reference, settings config.Registry) (name.Reference, error) {
	host := ref.Registry()
	if settings.Mirror != "" && ref.onDockerHub() {
		host = strings.TrimPrefix(settings.Mirror, "https://")
		host = strings.TrimPrefix(host, "http://")
		host = strings.TrimSuffix(host, "/")
	}
	var options []name.Option
	if slices.Contains(settings.Insecure, host) {
		options = append(options, name.Insecure)
	}
	withoutRegistry := strings.TrimPrefix(ref.name.Name(), ref.Registry())
	target, err := name.ParseReference(host+withoutRegistry, options...)
	if err != nil {
		return nil, errBadMirror(settings.Mirror)
	}
	// The library takes a name without a dot or a port for an account on Docker Hub.
	hostName, _, _ := strings.Cut(host, "/")
	if !strings.ContainsAny(hostName, ".:") && target.Context().RegistryStr() != hostName {
		return nil, errBadMirror(settings.Mirror)
	}
	return target, nil
}

func errBadMirror(mirror string) error {
	return errdefs.New(api.CodeInvalidArgument,
		"the mirror %q is not a registry", config.HideLogin(mirror)).
		WithHint("Write HOST:PORT, or a HOST with a dot in it, in %s or the setting registry.mirror.",
			config.RegistryMirrorVariable)
}

func (e *endpoint) options() []remote.Option {
	return []remote.Option{
		remote.WithTransport(e.transport),
		remote.WithAuthFromKeychain(&e.credentials),
		remote.WithUserAgent(userAgent),
		remote.WithRetryBackoff(remote.Backoff{
			Duration: firstRetryDelay,
			Factor:   4,
			Jitter:   0.1,
			Steps:    maxAttempts,
		}),
	}
}

// Close drops the connections that were kept for reuse.
func (e *endpoint) Close() error {
	e.pool.CloseIdleConnections()
	return nil
}

// authoritiesFor adds the certificates that Docker trusts for a registry to the
// host's own. It returns nil, which means the host's, when there are none.
func authoritiesFor(registry string) (*x509.CertPool, error) {
	var files []string
	for _, base := range []string{"/etc/docker", dockerFolder()} {
		dir := filepath.Join(base, "certs.d", registry)
		names, _ := fs.Glob(os.DirFS(dir), "*.crt") // Glob fails only for a bad pattern.
		for _, name := range names {
			files = append(files, filepath.Join(dir, name))
		}
	}
	if len(files) == 0 {
		return nil, nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		pem, err := textfile.ReadFile(file, 16<<20)
		if err != nil {
			return nil, err
		}
		if !pool.AppendCertsFromPEM(pem) {
			return nil, errdefs.New(api.CodeInvalidArgument, "%s holds no PEM certificate", file)
		}
	}
	return pool, nil
}
