package mcpserver

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/mark3labs/mcp-go/server"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/front/httpserver"
)

const sessionIdleTimeout = time.Hour

// HTTPRoute returns the route of the streamable HTTP transport, which serves until ctx ends.
func (s *Server) HTTPRoute(ctx context.Context) httpserver.Route {
	// Below this level the library logs session ids.
	warnings := slog.NewTextHandler(zap.NewStdLog(zap.L()).Writer(), &slog.HandlerOptions{Level: slog.LevelWarn})
	transport := server.NewStreamableHTTPServer(s.protocol,
		// The older revisions need a session to carry a question to the person.
		server.WithStateful(true),
		server.WithSessionIdleTTL(sessionIdleTimeout),
		server.WithSessionOwner(func(r *http.Request) string {
			return clientOf(r.Context()).Owner()
		}),
		server.WithMaxRequestBodyBytes(int64(s.Load.MessageSize)),
		server.WithStreamableHTTPLogger(slog.New(warnings)),
		server.WithDisableLocalhostProtection(true), // the server checks Host on every address
	)
	context.AfterFunc(ctx, func() { _ = transport.Shutdown(context.WithoutCancel(ctx)) })
	return httpserver.Route{
		Matches: func(r *http.Request) bool { return r.URL.Path == httpserver.MCPPath },
		Serve: func(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard) {
			client, ok := guard.Authenticate(httpserver.BearerToken(r))
			if !ok {
				return
			}
			received := &message{Message: guard.Receive(client)}
			defer received.Release()
			if !guard.ReadBody(received) || !guard.Admit(received.Message, received.envelope().isRequest()) {
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(received.Text()))
			transport.ServeHTTP(w, r.WithContext(withClient(r.Context(), client)))
		},
	}
}
