// Package httpserver is the server that MCP, the plain HTTP routes and E2B's protocol share. It
// has their tokens, the rule for TLS, the checks of Host and Origin, and the limits.
package httpserver

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	maxHeaderSize = 32 << 10
)

// Options configure a server.
type Options struct {
	Home store.Home
	// Address is HOST:PORT, :PORT or PORT. The host defaults to 127.0.0.1.
	Address string
	// Dir is the folder that callers' relative host paths start from.
	Dir string
	// DirGiven says that a person named Dir. That counts only for the holder of Token.
	DirGiven bool
	// Token, if set, is accepted beside those in the settings.
	Token *config.Token
	Load  *load.Tracker
	// Routes are tried in order.
	Routes []Route
	// Ready is told the URL, which has no path, once the server listens.
	Ready func(url string)
}

// Route is some of a server's requests, and what answers them.
type Route struct {
	Matches func(*http.Request) bool
	// Serve gets a request whose Host and Origin have been checked. It has the guard check the rest.
	Serve func(http.ResponseWriter, *http.Request, *Guard)
	// Reject writes an error as the route's clients expect it. The default is Reject.
	Reject func(w http.ResponseWriter, status int, err error)
	// LeadsToGuest marks a route whose host names hold a secret and lead to a server in a guest.
	// Host and Origin are then for that server to judge.
	LeadsToGuest bool
}

type server struct {
	Options
	certificate *tls.Certificate

	tokens             bearer.Verifier
	requests, failures limiters
}

// ListenAndServe serves until ctx ends.
func ListenAndServe(ctx context.Context, options Options) error {
	settings, err := config.Load(options.Home)
	if err != nil {
		return err
	}
	if err := bearer.CheckJWT(settings.HTTP.JWT); err != nil {
		return err
	}
	certificate, err := loadCertificate(settings.HTTP)
	if err != nil {
		return err
	}
	listener, url, err := listen(options.Address, certificate)
	if err != nil {
		return err
	}
	if err := bearer.RecordServerToken(options.Home, options.Token); err != nil {
		return errors.Join(err, listener.Close())
	}
	s := &server{Options: options, certificate: certificate}
	s.Routes = append(slices.Clone(s.Routes), metadataRoute(), notFoundRoute())
	front := &http.Server{
		Handler:           panics.Handler(answerPanic, s.serve),
		ErrorLog:          zap.NewStdLog(zap.L()),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderSize,
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = front.Close() })
	defer stopWatching()
	options.Ready(url)
	if err := front.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) serve(w http.ResponseWriter, r *http.Request) {
	route := s.Routes[slices.IndexFunc(s.Routes, func(route Route) bool { return route.Matches(r) })]
	guard := &Guard{server: s, w: w, r: r, reject: route.Reject}
	if guard.reject == nil {
		guard.reject = Reject
	}
	// The settings are read for every request, so that a token is revoked by deleting it.
	var err error
	guard.settings, err = config.Load(s.Home)
	if err != nil {
		guard.fail(err)
		return
	}
	if route.LeadsToGuest || guard.checkSite() {
		route.Serve(w, r, guard)
	}
}

func notFoundRoute() Route {
	return Route{
		Matches: func(*http.Request) bool { return true },
		Serve:   func(w http.ResponseWriter, _ *http.Request, _ *Guard) { rejectPath(w) },
	}
}

func rejectPath(w http.ResponseWriter) {
	Reject(w, http.StatusNotFound, errdefs.New(api.CodeNotFound, "nothing is served at this path").
		WithHint("MCP is at %s. `mirage serve` also has /v1/TOOL, and with `--e2b` the routes of E2B.", MCPPath))
}

// Reject answers with Mirage's error object.
func Reject(w http.ResponseWriter, status int, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(errdefs.From(err)) // the client may have left
}

func answerPanic(w http.ResponseWriter, err error) { Reject(w, http.StatusInternalServerError, err) }
