// Package e2b serves the protocol of E2B's SDKs, so that programs written for them run on Mirage.
//
// That protocol has three parts, which all arrive at one address:
//
//   - The control API makes and ends sandboxes. A request has a bearer token as its API key.
//   - envd runs commands and reads files. A request has the sandbox's own access token.
//   - A host name such as 8080-ID.localhost leads to a port of a sandbox.
//
// A sandbox is an ordinary VM with a lease, so its supervisor ends it in time, also when no
// server runs. A snapshot is a suspended clone, since it has to outlive its sandbox.
package e2b

import (
	"net/http"
	"net/http/httputil"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/e2b/filesystem"
	"github.com/mirage/mirage/pkg/internal/front/e2b/process"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Server answers E2B's SDKs.
type Server struct {
	home      store.Home
	caller    op.Caller
	sandboxes folder[sandbox]
	snapshots folder[snapshot]
	turns     turns

	control *http.ServeMux
	envd    *envd.Mux
	ports   *httputil.ReverseProxy
}

// New returns a server whose calls all go to caller.
func New(home store.Home, caller op.Caller) *Server {
	s := &Server{
		home:      home,
		caller:    caller,
		sandboxes: folder[sandbox](filepath.Join(home.E2BDir(), "sandboxes")),
		snapshots: folder[snapshot](filepath.Join(home.E2BDir(), "snapshots")),
		envd:      &envd.Mux{},
		ports:     newPortProxy(),
	}
	s.control = s.controlRoutes()
	process.Register(s.envd)
	filesystem.Register(s.envd)
	envd.Plain(s.envd, "/", func(_ http.ResponseWriter, r *http.Request, _ envd.Sandbox) error {
		return errNotCovered(r.Method + " " + r.URL.Path)
	})
	return s
}

// Routes returns the routes of the protocol. They must come before a server's others, since
// a request for a sandbox's port can have any path.
func (s *Server) Routes() []httpserver.Route {
	return []httpserver.Route{
		{Matches: isForPortHost, Serve: s.serveSandbox, Reject: envd.WriteError, LeadsToGuest: true},
		{Matches: namesSandbox, Serve: s.serveSandbox, Reject: envd.WriteError},
		{Matches: isSignedURL, Serve: s.serveSignedURL, Reject: envd.WriteError},
		{Matches: isForControlAPI, Serve: s.serveControl, Reject: envd.WriteError},
	}
}

func errNotCovered(what string) error {
	return errdefs.New(api.CodeUnsupported, "Mirage does not cover this part of E2B: %.200s", what).
		WithHint("docs/e2b.md lists what it covers, and what to use instead.")
}
