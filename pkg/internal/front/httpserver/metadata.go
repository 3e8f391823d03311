package httpserver

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// MCPPath is where MCP is served.
const MCPPath = "/mcp"

// metadataPath is where RFC 9728 has an OAuth client look for the issuer of the tokens.
const metadataPath = "/.well-known/oauth-protected-resource" + MCPPath

// resourceMetadata is the document at metadataPath.
type resourceMetadata struct {
	Resource             string   `json:"resource"`
	Name                 string   `json:"resource_name"`
	AuthorizationServers []string `json:"authorization_servers"`
	BearerMethods        []string `json:"bearer_methods_supported"`
}

// hasMetadata reports whether there is an issuer that a client could go to. The issuer of a
// JWT can be any text, but that of OAuth is a URL.
func hasMetadata(settings config.JWT) bool {
	issuer, err := url.Parse(settings.Issuer)
	if err != nil || !settings.Accepted() {
		return false
	}
	return issuer.Host != "" && (issuer.Scheme == "https" || issuer.Scheme == "http")
}

func metadataRoute() Route {
	return Route{
		Matches: func(r *http.Request) bool { return r.URL.Path == metadataPath },
		Serve:   serveMetadata,
	}
}

// serveMetadata needs no token, since a client reads this to find out how to get one.
func serveMetadata(w http.ResponseWriter, r *http.Request, guard *Guard) {
	settings := guard.settings.HTTP.JWT
	if !hasMetadata(settings) {
		rejectPath(w)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		Reject(w, http.StatusMethodNotAllowed,
			errdefs.New(api.CodeInvalidArgument, "this path can only be read").
				WithHint("Use GET, or send calls to %s.", MCPPath))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store") // It depends on the request's headers.
	metadata := resourceMetadata{
		Resource:             baseURL(r) + MCPPath,
		Name:                 "Mirage",
		AuthorizationServers: []string{settings.Issuer},
		BearerMethods:        []string{"header"},
	}
	_ = json.NewEncoder(w).Encode(metadata) // the client may have left
}

// challenge returns the WWW-Authenticate header of a 401.
func challenge(r *http.Request, settings config.JWT) string {
	header := `Bearer realm="mirage"`
	if BearerToken(r) != "" {
		header += `, error="invalid_token"`
	}
	if hasMetadata(settings) {
		// net/http lets no quote or backslash into Host.
		header += `, resource_metadata="` + baseURL(r) + metadataPath + `"`
	}
	return header
}

// baseURL returns the server's address as the client wrote it, which is what the client
// compares the metadata with. The guard has checked Host. A false X-Forwarded-Proto
// misleads only its sender.
func baseURL(r *http.Request) string {
	forwarded, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Proto"), ",")
	if r.TLS != nil || strings.EqualFold(strings.TrimSpace(forwarded), "https") {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
