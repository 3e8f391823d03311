package oci

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// The environment variables that concern registries.
const (
	// envMirror is a registry that is pulled from in the place of Docker Hub.
	envMirror = "MIRAGE_REGISTRY_MIRROR"
	// envInsecure lists, with commas, registries that may be reached without TLS.
	envInsecure = "MIRAGE_INSECURE_REGISTRIES"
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
	target    name.Reference
	transport tlsOnly
	pool      *http.Transport
}

func newEndpoint(ref Reference, mirror string) (*endpoint, error) {
	host := ref.Registry()
	if mirror != "" && ref.onDockerHub() {
		host = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(mirror, "https://"), "http://"), "/")
	}
	insecure := strings.FieldsFunc(os.Getenv(envInsecure), func(r rune) bool { return r == ',' || r == ' ' })
	var flags []name.Option
	if slices.Contains(insecure, host) {
		flags = append(flags, name.Insecure)
	}
	target, err := name.ParseReference(host+strings.TrimPrefix(ref.name.Name(), ref.Registry()), flags...)
	// The library takes a name without a dot or a port for an account on Docker Hub.
	if first, _, _ := strings.Cut(host, "/"); err != nil || !strings.ContainsAny(first, ".:") && target.Context().RegistryStr() != first {
		return nil, errdefs.New(errdefs.InvalidArgument, "%s=%q is not a registry", envMirror, mirror).
			WithHint("Write HOST:PORT, or a HOST with a dot in it.")
	}
	if err := checkCredentialFiles(); err != nil {
		return nil, err
	}
	authorities, err := authoritiesFor(target.Context().RegistryStr())
	if err != nil {
		return nil, err
	}
	pool := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialWatched, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: transfers,
		TLSClientConfig: &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: 20 * time.Second,
	}
	return &endpoint{ref: ref, target: target, transport: tlsOnly{pool, insecure}, pool: pool}, nil
}

func (e *endpoint) options() []remote.Option {
	return []remote.Option{
		remote.WithTransport(e.transport),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithUserAgent(userAgent),
		remote.WithRetryBackoff(remote.Backoff{Duration: firstPause, Factor: 4, Jitter: 0.1, Steps: tries}),
	}
}

// Close drops the connections that were kept for reuse.
func (e *endpoint) Close() error {
	e.pool.CloseIdleConnections()
	return nil
}

func dockerFolder() string {
	folder := os.Getenv("DOCKER_CONFIG")
	if home, err := os.UserHomeDir(); folder == "" && err == nil {
		return filepath.Join(home, ".docker")
	}
	return folder
}

// checkCredentialFiles bounds the file of Docker or Podman that the keychain reads whole.
// It takes the first of these that exists.
func checkCredentialFiles() error {
	const limit = 16 << 20
	home, _ := os.UserHomeDir()
	for _, path := range []string{
		filepath.Join(dockerFolder(), "config.json"),
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers/auth.json"),
	} {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if info.Size() > limit {
			return textfile.TooLarge(path, limit)
		}
		break
	}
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
				return nil, errdefs.New(errdefs.InvalidArgument, "%s holds no PEM certificate", filepath.Join(dir, file))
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
	return nil, errors.New("plain HTTP is allowed only for loopback and " + envInsecure)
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

// explain classifies what went wrong in talking to the registry. The words of a
// registry are quoted, so that a terminal shows them as text.
func (e *endpoint) explain(ctx context.Context, err error) error {
	if _, ofHost := errors.AsType[*fs.PathError](err); err == nil || ofHost || classified(err) {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	host := e.target.Context().RegistryStr()
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return errdefs.New(errdefs.Denied, "cannot trust %s: %.300q", host, err).
			WithHint("Put its certificate authority in ~/.docker/certs.d/%s/ca.crt, or in this host's trust store.", host)
	}
	refusal, ok := errors.AsType[*transport.Error](err)
	if !ok {
		if strings.Contains(err.Error(), "error getting credentials") {
			return errdefs.New(errdefs.Denied, "Docker's credential helper failed for %s: %.300q", host, err).
				WithHint("Check credsStore and credHelpers in ~/.docker/config.json, and that the helper is on the PATH.")
		}
		if failure, ok := err.(*url.Error); ok { //nolint:errorlint // only the outermost repeats the address
			err = failure.Err
		}
		return errdefs.New(errdefs.Unavailable, "the exchange with %s about %s failed: %.400q", host, e.ref, err).
			WithHint("Check the connection, or HTTPS_PROXY, and try again; finished parts are not sent twice. Images that were pulled before work offline.")
	}
	code, hint := errdefs.Unavailable, "The registry has a fault or is busy. Try again later."
	switch refusal.StatusCode {
	case http.StatusNotFound:
		code, hint = errdefs.NotFound, "Check the name and the tag. `mirage image ls` (image_list) shows the local images."
	case http.StatusUnauthorized, http.StatusForbidden:
		code, hint = errdefs.Denied, "Check the name, since registries also say this of an image that does not exist. For a private one, log in with `docker login "+host+"`."
	case http.StatusTooManyRequests:
		hint = "The registry limits how often it is asked. Wait, or log in with `docker login " + host + "`. Images that were pulled before work offline."
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType:
		code, hint = errdefs.Unsupported, "The registry does not take this request; it may be read-only, or refuse artifacts."
	}
	answer := errdefs.New(code, "%s answered %d %s for %s", host, refusal.StatusCode, http.StatusText(refusal.StatusCode), e.ref)
	if len(refusal.Errors) > 0 {
		answer = errdefs.New(code, "%w: %.200q", answer, refusal.Errors[0].Message)
	}
	return answer.WithHint("%s", hint)
}
