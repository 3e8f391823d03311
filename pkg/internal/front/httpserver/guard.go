package httpserver

import (
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// failuresPerMinute is how often one address may present a bad token.
const failuresPerMinute = 60

// Guard makes the checks of one request. A method that reports false has answered the request.
type Guard struct {
	server   *server
	settings config.Settings
	w        http.ResponseWriter
	r        *http.Request
	reject   func(w http.ResponseWriter, status int, err error)
}

// Settings returns the settings as they are for this request.
func (g *Guard) Settings() config.Settings { return g.settings }

// BearerToken returns the token in a request's Authorization header, if there is one.
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Authenticate returns the caller that a token stands for, if that is within its rate.
func (g *Guard) Authenticate(token string) (op.Client, bool) {
	settings := bearer.Settings{
		HTTP:     g.settings.HTTP,
		Profiles: slices.Collect(maps.Keys(g.settings.Profiles)),
		Proxy:    g.settings.Proxy,
	}
	own := g.server.Token
	if own != nil {
		settings.Tokens[bearer.ServerTokenName] = own
	}
	client, err := g.server.tokens.Verify(g.r.Context(), settings, token)
	if err != nil {
		g.Refuse(err)
		return op.Client{}, false
	}
	client.Dir = g.server.Dir
	// Whoever names a folder for the server's own profile has not chosen to show it to
	// all who have a sandbox token or a JWT.
	isOwnToken := own != nil && client.Token.SHA256 == own.SHA256
	client.DirGiven = g.server.DirGiven && isOwnToken
	return client, g.CheckRate(client)
}

// Refuse answers a request whose credentials are wrong, or could not be checked.
func (g *Guard) Refuse(err error) {
	peer, _, _ := net.SplitHostPort(g.r.RemoteAddr)
	switch {
	case !g.server.failures.allow(peer, failuresPerMinute):
		g.slowDown(failuresPerMinute)
	case errdefs.Is(err, api.CodeDenied):
		g.w.Header().Set("WWW-Authenticate", challenge(g.r, g.settings.HTTP.JWT))
		g.reject(g.w, http.StatusUnauthorized, err)
	default:
		g.fail(err)
	}
}

// CheckRate counts the request towards its caller's rate. Authenticate does that too.
func (g *Guard) CheckRate(client op.Client) bool {
	perMinute := g.settings.HTTP.RequestsPerMinute
	if !g.server.requests.allow(client.Name, perMinute) {
		g.slowDown(perMinute)
		return false
	}
	return true
}

// Receive returns an empty message of the caller's, which must be released. What is written to
// it counts towards the caller's limits.
func (g *Guard) Receive(client op.Client) *load.Message { return g.server.Load.Receive(client.Owner()) }

// Admit reports whether the caller has room for a message: see load.Message.Admit.
func (g *Guard) Admit(message *load.Message, isRequest bool) bool {
	err := message.Admit(isRequest)
	switch {
	case err == nil:
		return true
	case errdefs.From(err).Retryable:
		g.w.Header().Set("Retry-After", "1")
		g.reject(g.w, http.StatusTooManyRequests, err)
	default:
		g.reject(g.w, http.StatusRequestEntityTooLarge, err)
	}
	return false
}

// fail logs the cause for the operator. The caller may be a stranger, and is not told it.
func (g *Guard) fail(err error) {
	log.Printf("mirage: cannot check a request: %v", err)
	zap.L().Error("cannot check a request", zap.Error(err))
	g.reject(g.w, http.StatusServiceUnavailable,
		errdefs.New(api.CodeUnavailable, "the server cannot check tokens now").
			WithHint("Its operator can see why in its log."))
}

func (g *Guard) slowDown(perMinute int) {
	g.w.Header().Set("Retry-After", strconv.Itoa(1+60/perMinute))
	err := errdefs.New(api.CodeLimitExceeded, "more than %d requests a minute", perMinute).
		WithHint("Wait, then try again.")
	err.Retryable = true
	g.reject(g.w, http.StatusTooManyRequests, err)
}
