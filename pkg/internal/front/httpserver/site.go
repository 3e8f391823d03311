package httpserver

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// checkSite keeps out the pages of other sites. It reports whether the request is still to be answered.
func (g *Guard) checkSite() bool {
	settings := g.settings.HTTP
	origin := g.r.Header.Get("Origin")
	switch {
	case !g.server.knowsHost(settings, g.r.Host):
		g.ignoreBody()
		g.reject(g.w, http.StatusForbidden,
			errdefs.New(api.CodeDenied, "this server is not known as %.80q", g.r.Host).
				WithHint("Add the name to http.hosts."))
	case origin != "" && !allowsOrigin(settings, origin, g.r.Host):
		g.ignoreBody()
		g.reject(g.w, http.StatusForbidden,
			errdefs.New(api.CodeDenied, "pages from %.80q may not call", origin).
				WithHint("Add the origin to http.origins."))
	case origin != "" && setCORSHeaders(g.w, g.r):
		g.w.WriteHeader(http.StatusNoContent)
	default:
		return true
	}
	return false
}

// knowsHost stops DNS rebinding, by which a page reaches this server under the
// page's own name.
func (s *server) knowsHost(settings config.HTTP, hostPort string) bool {
	host := (&url.URL{Host: strings.ToLower(hostPort)}).Hostname()
	ip, _ := netip.ParseAddr(host)
	if host == "localhost" || ip.IsLoopback() {
		return true
	}
	if containsFold(settings.Hosts, host) || containsFold(settings.Hosts, hostPort) {
		return true
	}
	return s.certificate != nil && s.certificate.Leaf.VerifyHostname(host) == nil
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
	header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate, Retry-After, X-Next-Token")
	return r.Method == http.MethodOptions
}
