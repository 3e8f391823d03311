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
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	// keySetLife bounds how long a withdrawn key is still accepted.
	keySetLife = 10 * time.Minute
	// refetchPause keeps tokens with made-up key ids from hammering the issuer.
	refetchPause  = 30 * time.Second
	fetchTimeout  = 10 * time.Second
	maxKeySetSize = 1 << 20
)

// keySetCache holds the last key set that was read.
type keySetCache struct {
	mu             sync.Mutex
	address        string
	set            jose.JSONWebKeySet
	err            error
	fetched, tried time.Time
}

// find returns the keys with the given id, or all for none. It reads the set again
// when that is old or lacks the id, as after the issuer has rotated its keys.
func (c *keySetCache) find(ctx context.Context, address, id string) ([]jose.JSONWebKey, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.address != address {
		c.address, c.fetched, c.tried = address, time.Time{}, time.Time{}
	}
	stale := func() bool { return time.Since(c.fetched) > keySetLife }
	if (stale() || len(c.keys(id)) == 0) && time.Since(c.tried) > refetchPause {
		c.tried = time.Now()
		var set jose.JSONWebKeySet
		// One client that hangs up must not fail the fetch for all.
		if set, c.err = readKeySet(context.WithoutCancel(ctx), address); c.err == nil {
			c.set, c.fetched = set, c.tried
		}
	}
	if stale() {
		return nil, errdefs.New(api.CodeUnavailable, "cannot read the key set %s: %w", address, c.err)
	}
	return c.keys(id), nil
}

func (c *keySetCache) keys(id string) []jose.JSONWebKey {
	if id == "" {
		return c.set.Keys
	}
	return c.set.Key(id)
}

func checkKeySetAddress(address string) error {
	if filepath.IsAbs(address) {
		return nil
	}
	if u, err := url.Parse(address); err == nil {
		if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "https" || u.Scheme == "http" && ip.IsLoopback() {
			return nil
		}
	}
	return errdefs.New(api.CodeInvalidArgument, "http.jwt.jwks is neither an absolute path nor an https URL").WithHint("Correct config.toml.")
}

func readKeySet(ctx context.Context, address string) (set jose.JSONWebKeySet, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	body, err := open(ctx, address)
	if err != nil {
		return set, err
	}
	defer body.Close()
	var listed struct{ Keys []json.RawMessage }
	err = json.NewDecoder(io.LimitReader(textfile.NewReader(body), maxKeySetSize)).Decode(&listed)
	for _, text := range listed.Keys {
		// A key of an unknown kind must not void the others (RFC 7517, section 5).
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil {
			set.Keys = append(set.Keys, key)
		}
	}
	return set, err
}

func open(ctx context.Context, address string) (io.ReadCloser, error) {
	if filepath.IsAbs(address) {
		return os.Open(address)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Transport: download.Transport,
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
