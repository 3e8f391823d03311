package bearer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	// keySetLifetime bounds how long a withdrawn key is still accepted.
	keySetLifetime = 10 * time.Minute
	// refetchPause keeps tokens with made-up key ids from hammering the issuer.
	refetchPause  = 30 * time.Second
	fetchTimeout  = 10 * time.Second
	maxKeySetSize = 1 << 20
)

// keySetCache holds the last key set that was read. go-jose parses the keys, but the usual
// caches each break a guarantee of this one:
//
//   - coreos/go-oidc never lets a key expire, and asks the issuer again for every token that
//     it cannot verify, so anyone could make Mirage flood the issuer.
//   - MicahParks/jwkset, which keyfunc uses, goes on trusting its keys for as long as the
//     issuer cannot be reached.
//   - Neither limits the size of a set, or can keep one from a file up to date.
type keySetCache struct {
	mu      sync.Mutex
	address string
	set     jose.JSONWebKeySet
	// fetched is when set was read.
	fetched time.Time
	// tried is when the last attempt began, and err is how it ended.
	tried time.Time
	err   error
}

// find returns the keys with the given id, or all keys for an empty id. It reads the set
// again when that is old or lacks the id, as after the issuer has rotated its keys.
func (c *keySetCache) find(
	ctx context.Context, address string, proxy config.Proxy, id string,
) ([]jose.JSONWebKey, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.address != address {
		c.address = address
		c.fetched = time.Time{}
		c.tried = time.Time{}
	}
	needsRefresh := c.isStale() || len(c.keys(id)) == 0
	if needsRefresh && time.Since(c.tried) > refetchPause {
		// One client that hangs up must not fail the fetch for all.
		c.refresh(context.WithoutCancel(ctx), proxy)
	}
	if c.isStale() {
		return nil, errdefs.New(api.CodeUnavailable, "cannot read the key set %s: %w", address, c.err)
	}
	return c.keys(id), nil
}

func (c *keySetCache) isStale() bool { return time.Since(c.fetched) > keySetLifetime }

// refresh keeps the old set if the new one cannot be read.
func (c *keySetCache) refresh(ctx context.Context, proxy config.Proxy) {
	c.tried = time.Now()
	set, err := readKeySet(ctx, c.address, proxy)
	c.err = err
	if err != nil {
		return
	}
	c.set = set
	c.fetched = c.tried
}

func (c *keySetCache) keys(id string) []jose.JSONWebKey {
	if id == "" {
		return c.set.Keys
	}
	return c.set.Key(id)
}

func checkKeySetAddress(address string) error {
	if filepath.IsAbs(address) || isSafeURL(address) {
		return nil
	}
	return errdefs.New(api.CodeInvalidArgument, "http.jwt.jwks is neither an absolute path nor an https URL").
		WithHint("Correct config.toml.")
}

// isSafeURL reports whether nobody on the network can change what address answers.
func isSafeURL(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(parsed.Hostname()) // A name gives the zero address.
	return parsed.Scheme == "https" || (parsed.Scheme == "http" && ip.IsLoopback())
}

func readKeySet(ctx context.Context, address string, proxy config.Proxy) (jose.JSONWebKeySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	body, err := openKeySet(ctx, address, proxy)
	if err != nil {
		return jose.JSONWebKeySet{}, err
	}
	defer body.Close()

	var listed struct{ Keys []json.RawMessage }
	limited := io.LimitReader(textfile.NewReader(body), maxKeySetSize)
	if err := json.NewDecoder(limited).Decode(&listed); err != nil {
		return jose.JSONWebKeySet{}, err
	}
	var set jose.JSONWebKeySet
	for _, text := range listed.Keys {
		// A key of an unknown kind must not void the others (RFC 7517, section 5).
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil {
			set.Keys = append(set.Keys, key)
		}
	}
	return set, nil
}

func openKeySet(ctx context.Context, address string, proxy config.Proxy) (io.ReadCloser, error) {
	if filepath.IsAbs(address) {
		return os.Open(address)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Transport: download.NewTransport(proxy),
		// A redirect could lead from https to plain http.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(errors.New(response.Status), response.Body.Close())
	}
	return response.Body, nil
}
