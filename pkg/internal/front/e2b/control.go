package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// controlCall is one request to the control API.
type controlCall struct {
	*Server
	w    http.ResponseWriter
	r    *http.Request
	body []byte
	// client is who asks, and engine makes calls as that client.
	client op.Client
	engine op.Caller
	// defaultNetwork is the host's setting.
	defaultNetwork api.NetworkMode
}

// controlRoute is a handler that needs more than the request. A ServeMux only chooses it.
type controlRoute func(*controlCall, context.Context) error

type controlCallKey struct{}

func (serve controlRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := r.Context().Value(controlCallKey{}).(*controlCall)
	call.r = r
	if err := serve(call, r.Context()); err != nil {
		envd.WriteError(w, envd.Status(err), err)
	}
}

func (s *Server) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, route := range map[string]controlRoute{
		"POST /sandboxes":                 (*controlCall).create,
		"POST /v2/sandboxes":              (*controlCall).create,
		"GET /v2/sandboxes":               (*controlCall).list,
		"GET /sandboxes/{id}":             (*controlCall).describe,
		"DELETE /sandboxes/{id}":          inTurn((*controlCall).kill),
		"POST /sandboxes/{id}/connect":    inTurn((*controlCall).connect),
		"POST /v2/sandboxes/{id}/connect": inTurn((*controlCall).connect),
		"POST /sandboxes/{id}/timeout":    inTurn((*controlCall).setTimeout),
		"POST /sandboxes/{id}/pause":      inTurn((*controlCall).pause),
		"POST /sandboxes/{id}/fork":       (*controlCall).fork,
		"PUT /sandboxes/{id}/network":     (*controlCall).updateNetwork,
		"POST /sandboxes/{id}/snapshots":  (*controlCall).createSnapshot,
		"GET /snapshots":                  (*controlCall).listSnapshots,
		"DELETE /templates/{id...}":       (*controlCall).deleteSnapshot,
		"/":                               (*controlCall).refuse,
	} {
		mux.Handle(pattern, route)
	}
	return mux
}

func (c *controlCall) refuse(context.Context) error {
	return errNotCovered(c.r.Method + " " + c.r.URL.Path)
}

const apiKeyHeader = "X-Api-Key"

// isForControlAPI also matches the parts of E2B that are not covered, so that those get an
// error which the SDKs can show.
func isForControlAPI(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return slices.Contains([]string{"sandboxes", "snapshots", "templates", "volumes", "secrets", "v2", "v3"}, first)
}

func apiKey(r *http.Request) string {
	return cmp.Or(r.Header.Get(apiKeyHeader), httpserver.BearerToken(r))
}

func (s *Server) serveControl(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard) {
	client, ok := guard.Authenticate(apiKey(r))
	if !ok {
		return
	}
	body := guard.Receive(client)
	defer body.Release()
	if !guard.ReadBody(body) || !guard.Admit(body, true) {
		return
	}
	call := &controlCall{
		Server:         s,
		w:              w,
		body:           body.Text(),
		client:         client,
		engine:         op.As(s.caller, client),
		defaultNetwork: guard.Settings().Network,
	}
	s.control.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), controlCallKey{}, call)))
}

// decode reads the request's body, which may be absent.
func decode[Body any](c *controlCall) (body Body, err error) {
	if len(bytes.TrimSpace(c.body)) == 0 {
		return body, nil
	}
	err = json.Unmarshal(c.body, &body)
	if err != nil && !errdefs.Is(err, api.CodeUnsupported) {
		return body, errdefs.New(api.CodeInvalidArgument, "the body of the request is malformed: %w", err)
	}
	return body, err
}

// sandbox returns the record that the path names. Another caller's does not exist.
func (c *controlCall) sandbox() (sandbox, error) {
	id := c.r.PathValue("id")
	record, found, err := c.sandboxes.read(id)
	if err != nil {
		return sandbox{}, err
	}
	if !found || record.Client.Owner() != c.client.Owner() {
		return sandbox{}, errNoSandbox(id)
	}
	record.Client = c.client
	return record, nil
}

// observedSandbox is sandbox with its VM's present state.
func (c *controlCall) observedSandbox(ctx context.Context) (observed, error) {
	record, err := c.sandbox()
	if err != nil {
		return observed{}, err
	}
	return c.observe(ctx, record)
}

// hasVM reports whether the caller sees a VM of that name.
func (c *controlCall) hasVM(ctx context.Context, name string) (bool, error) {
	_, err := op.Await(ctx, c.engine, api.VMInfo, api.InfoArgs{Name: name})
	if errdefs.Is(err, api.CodeNotFound) {
		return false, nil
	}
	return err == nil, err
}

func errNoSandbox(id string) error {
	return errdefs.New(api.CodeNotFound, "the sandbox %.64q was not found", id).
		WithHint("It may have reached its timeout, or been killed.")
}

func (c *controlCall) noContent() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
