// Package rest presents operations as plain HTTP routes, with an OpenAPI document. It decides
// nothing: every call goes to an op.Caller, which validates, authorizes and records it.
package rest

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

const (
	prefix       = "/v1/"
	documentPath = "/openapi.json"

	defaultHeartbeat = 5 * time.Second
)

// Options say what a server offers and who does the work.
type Options struct {
	Version string
	// Home holds the profiles.
	Home       store.Home
	Caller     op.Caller
	Load       *load.Tracker
	Operations op.Catalog
	// Toolsets are offered to the clients that have a profile.
	Toolsets []op.Toolset
	// Heartbeat is the time between the empty lines of a stream. Zero is the default.
	Heartbeat time.Duration
}

// Server answers the routes.
type Server struct {
	Options
	// document makes the OpenAPI document when it is first asked for.
	document func() json.RawMessage
}

// New returns a server with a route for each operation that it offers.
func New(options Options) *Server {
	s := &Server{Options: options}
	s.Caller = options.Load.Queue(options.Caller)
	s.Heartbeat = cmp.Or(options.Heartbeat, defaultHeartbeat)
	s.document = sync.OnceValue(s.describe)
	return s
}

// Routes returns the routes for a server whose clients have tokens.
func (s *Server) Routes() []httpserver.Route {
	calls := httpserver.Route{
		Matches: func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, prefix) },
		Serve: func(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard) {
			e := newExchange(w, r, guard.Upload())
			defer e.close()
			if client, ok := guard.Authenticate(httpserver.BearerToken(r)); ok {
				s.serve(e, client)
			}
		},
	}
	// The document has nothing private, and generators fetch it without a token.
	document := httpserver.Route{
		Matches: func(r *http.Request) bool { return r.URL.Path == documentPath },
		Serve: func(w http.ResponseWriter, r *http.Request, _ *httpserver.Guard) {
			e := newExchange(w, r, r.Body)
			defer e.close()
			s.serveDocument(e)
		},
	}
	return []httpserver.Route{calls, document}
}

// Handler serves one client without a token or any other check, on a connection that only it has.
func (s *Server) Handler(client op.Client) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := newExchange(w, r, r.Body)
		defer e.close()
		if r.URL.Path == documentPath {
			s.serveDocument(e)
			return
		}
		s.serve(e, client)
	})
}

func (s *Server) serveDocument(e *exchange) {
	if e.allowOnly(http.MethodGet, http.MethodHead) {
		e.sendJSON(http.StatusOK, s.document())
	}
}

func (s *Server) serve(e *exchange, client op.Client) {
	e.client = client
	e.render = s.hintsFor(client)
	e.message = s.Load.Receive(client.Owner())
	defer e.message.Release()

	name := strings.TrimPrefix(e.r.URL.Path, prefix)
	if below, isTransfer := strings.CutPrefix(name, "vms/"); isTransfer {
		vmName, kind, _ := strings.Cut(below, "/")
		s.serveTransfer(e, vmName, kind)
		return
	}
	if _, err := s.find(client, name); err != nil {
		e.fail(err)
		return
	}
	if e.allowOnly(http.MethodPost) {
		s.serveCall(e, name)
	}
}

// admit reads the arguments, and counts the request towards its client's limits. If it reports
// false, it has answered.
func (s *Server) admit(e *exchange, arguments io.Reader) bool {
	// One byte too many is enough for the message to be refused.
	if _, err := io.Copy(e.message, io.LimitReader(arguments, int64(s.Load.MessageSize)+1)); err != nil {
		e.fail(errdefs.New(api.CodeInvalidArgument, "read the request: %w", err))
		return false
	}
	err := e.message.Admit(true)
	switch {
	case err == nil:
		return true
	case errdefs.From(err).Retryable:
		e.fail(err)
	default:
		e.failWith(http.StatusRequestEntityTooLarge, err)
	}
	return false
}

// offers reports whether a client has a route for an operation. One with JudgedAs exists only
// for another face to call.
func (s *Server) offers(client op.Client, facts op.Facts) bool {
	if client.IsPerson() {
		return facts.JudgedAs == ""
	}
	return s.hasTool(facts)
}

func (s *Server) hasTool(facts op.Facts) bool {
	return facts.IsTool() && slices.Contains(s.Toolsets, facts.Toolset)
}

// find returns an operation that the client has a route for. Its profile may still refuse it,
// which the engine then explains and records.
func (s *Server) find(client op.Client, name string) (op.Description, error) {
	var offered []string
	for _, operation := range s.Operations {
		facts := operation.Facts()
		isOffered := s.offers(client, facts)
		switch {
		case isOffered && facts.Name == name:
			return operation, nil
		case isOffered:
			offered = append(offered, facts.Name)
		case facts.Name == name && facts.IsTool():
			return nil, errdefs.New(api.CodeNotFound, "this server does not offer %s", name).
				WithHint("Its operator can add %s to `--toolsets`.", facts.Toolset)
		}
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no tool %.80q", name).
		WithHint("%sThe tools are listed at %s.", suggest.Name(name, offered), documentPath)
}

// hintsFor renders hints with the tools that a client can call.
func (s *Server) hintsFor(client op.Client) hint.Reader {
	if client.IsPerson() {
		return hint.Person()
	}
	// Most results have no hint, and need no profile.
	loadProfile := sync.OnceValues(func() (policy.Profile, error) {
		return policy.Load(s.Home, s.Operations, client)
	})
	return hint.Agent(s.Operations, func(operation op.Description) bool {
		profile, err := loadProfile()
		return err == nil && s.hasTool(operation.Facts()) && profile.Offers(operation)
	})
}
