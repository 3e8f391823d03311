package mcpserver

import (
	"crypto/tls"
	"encoding/json"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// failuresPerMinute is how often one address may present a bad token.
const failuresPerMinute = 60

// guard lets a request reach the protocol only with a known Host, an allowed Origin
// and a valid token, and within the caller's rate.
type guard struct {
	home        store.Home
	options     HTTPOptions
	certificate *tls.Certificate
	next        http.Handler

	tokens             bearer.Verifier
	requests, failures limiters
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Read on every request, so that a token is revoked by deleting it.
	all, err := config.Load(g.home)
	if err != nil {
		fail(w, err)
		return
	}
	settings := all.HTTP
	wantsMetadata := r.URL.Path == metadataPath && hasMetadata(settings.JWT)
	origin := r.Header.Get("Origin")
	switch {
	case !g.knowsHost(settings, r.Host):
		reject(w, http.StatusForbidden,
			errdefs.New(api.CodeDenied, "this server is not known as %.80q", r.Host).
				WithHint("Add the name to http.hosts."))
	case origin != "" && !allowsOrigin(settings, origin, r.Host):
		reject(w, http.StatusForbidden,
			errdefs.New(api.CodeDenied, "pages from %.80q may not call", origin).
				WithHint("Add the origin to http.origins."))
	case r.URL.Path != endpoint && !wantsMetadata:
		reject(w, http.StatusNotFound,
			errdefs.New(api.CodeNotFound, "nothing is served at this path").
				WithHint("Use %s.", endpoint))
	case origin != "" && setCORSHeaders(w, r):
		w.WriteHeader(http.StatusNoContent)
	case wantsMetadata:
		serveMetadata(w, r, settings.JWT)
	default:
		g.authenticate(w, r, all)
	}
}

func (g *guard) authenticate(w http.ResponseWriter, r *http.Request, all config.Settings) {
	settings := bearer.Settings{
		HTTP:     all.HTTP,
		Profiles: slices.Collect(maps.Keys(all.Profiles)),
		Proxy:    all.Proxy,
	}
	if g.options.Token != nil {
		settings.Tokens[bearer.ServerTokenName] = g.options.Token
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	caller, err := g.tokens.Verify(r.Context(), settings, strings.TrimSpace(token))
	peer, _, _ := net.SplitHostPort(r.RemoteAddr)
	switch {
	case err != nil && !g.failures.allow(peer, failuresPerMinute):
		slowDown(w, failuresPerMinute)
	case errdefs.Is(err, api.CodeDenied):
		w.Header().Set("WWW-Authenticate", challenge(r, settings.JWT, token != ""))
		reject(w, http.StatusUnauthorized, err)
	case err != nil:
		fail(w, err)
	case !g.requests.allow(caller.Name, settings.RequestsPerMinute):
		slowDown(w, settings.RequestsPerMinute)
	default:
		caller.Dir = g.options.Dir
		// Whoever names a folder for the server's own profile has not chosen to show it to
		// all who have a sandbox token or a JWT.
		isOwnToken := g.options.Token != nil && caller.Token.SHA256 == g.options.Token.SHA256
		caller.DirGiven = g.options.DirGiven && isOwnToken
		g.next.ServeHTTP(w, r.WithContext(withClient(r.Context(), caller)))
	}
}

// knowsHost stops DNS rebinding, by which a page reaches this server under the
// page's own name.
func (g *guard) knowsHost(settings config.HTTP, hostPort string) bool {
	host := (&url.URL{Host: strings.ToLower(hostPort)}).Hostname()
	ip, _ := netip.ParseAddr(host)
	if host == "localhost" || ip.IsLoopback() {
		return true
	}
	if containsFold(settings.Hosts, host) || containsFold(settings.Hosts, hostPort) {
		return true
	}
	return g.certificate != nil && g.certificate.Leaf.VerifyHostname(host) == nil
}

func allowsOrigin(settings config.HTTP, origin, host string) bool {
	own := []string{"http://" + host, "https://" + host}
	return containsFold(own, origin) || containsFold(settings.Origins, origin)
}

func containsFold(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool {
		return strings.EqualFold(strings.TrimSuffix(w, "/"), word)
	})
}

// setCORSHeaders lets an allowed page read the reply. It reports whether the request is only
// the browser's preflight, which comes without the token.
func setCORSHeaders(w http.ResponseWriter, r *http.Request) (preflight bool) {
	header := w.Header()
	header.Set("Vary", "Origin")
	header.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate")
	return r.Method == http.MethodOptions
}

func reject(w http.ResponseWriter, status int, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(errdefs.From(err)) // the client may have left
}

// fail logs the cause for the operator. The caller may be a stranger, and is not told it.
func fail(w http.ResponseWriter, err error) {
	log.Printf("mirage: cannot check a request: %v", err)
	zap.L().Error("cannot check a request", zap.Error(err))
	reject(w, http.StatusServiceUnavailable,
		errdefs.New(api.CodeUnavailable, "the server cannot check tokens now").
			WithHint("Its operator can see why in its log."))
}

func slowDown(w http.ResponseWriter, perMinute int) {
	w.Header().Set("Retry-After", strconv.Itoa(1+60/perMinute))
	reject(w, http.StatusTooManyRequests,
		errdefs.New(api.CodeLimitExceeded, "more than %d requests a minute", perMinute).
			WithHint("Wait, then try again."))
}
