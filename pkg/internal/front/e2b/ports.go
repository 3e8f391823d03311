package e2b

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/guestnet"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// portDomain returns what follows PORT-ID in the host name of a port, for a client that knows
// the server as host. An IP address has no names under it, but localhost has.
func portDomain(host string) string {
	address := url.URL{Host: host}
	if ip, err := netip.ParseAddr(address.Hostname()); err != nil || !ip.IsLoopback() {
		return host
	}
	if address.Port() == "" {
		return "localhost"
	}
	return "localhost:" + address.Port()
}

// portRequest is what the proxy knows of a request. It can get that only from the context.
type portRequest struct {
	sandbox sandbox
	engine  op.Caller
	port    int
}

type portRequestKey struct{}

// servePort passes a request to a server in the sandbox.
func (s *Server) servePort(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard, record sandbox, port int) {
	if record.TrafficToken != "" && !isSameSecret(r.Header.Get(trafficTokenHeader), record.TrafficToken) {
		envd.WriteError(w, http.StatusForbidden,
			errdefs.New(api.CodeDenied, "the sandbox's ports are not public").
				WithHint("Send its traffic access token in the header %s.", trafficTokenHeader))
		return
	}
	if !s.checkOwner(guard, record) {
		return
	}
	// Visitors have limits of their own, so that they cannot keep the owner from its sandboxes.
	visitors := record.Client
	visitors.Name = "visitors of " + visitors.Name
	held := guard.Receive(visitors)
	defer held.Release()
	if !guard.CheckRate(visitors) || !guard.Admit(held, true) || !s.ensureRunning(w, r, record) {
		return
	}
	r.Body = guard.Upload()
	request := portRequest{sandbox: record, engine: s.engineOf(record), port: port}
	s.ports.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), portRequestKey{}, request)))
}

const (
	// A page's requests share a few connections, each of which is a call in the audit trail.
	idleConnectionsPerPort = 8
	idleConnectionTimeout  = 15 * time.Second
	maxReplyHeaderSize     = 1 << 20
)

func newPortProxy() *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: rewriteForPort,
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				request := ctx.Value(portRequestKey{}).(portRequest)
				return guestnet.DialPort(ctx, request.engine, request.sandbox.VM, request.port)
			},
			MaxIdleConnsPerHost:    idleConnectionsPerPort,
			IdleConnTimeout:        idleConnectionTimeout,
			MaxResponseHeaderBytes: maxReplyHeaderSize,
			DisableCompression:     true,
		},
		FlushInterval: -1,
		ErrorLog:      zap.NewStdLog(zap.L()),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := envd.Status(err)
			if status != http.StatusForbidden && status != http.StatusBadRequest {
				status = http.StatusBadGateway
			}
			envd.WriteError(w, status, err)
		},
	}
}

func rewriteForPort(proxied *httputil.ProxyRequest) {
	request := proxied.In.Context().Value(portRequestKey{}).(portRequest)
	port := strconv.Itoa(request.port)
	out := proxied.Out
	out.URL.Scheme = "http"
	// The proxy has dropped what it cannot parse, such as a=1;b=2. That is for the guest to judge.
	out.URL.RawQuery = proxied.In.URL.RawQuery
	// This only tells the idle connections apart. No name is looked up.
	out.URL.Host = net.JoinHostPort(request.sandbox.ID, port)
	if mask := request.sandbox.Network.MaskRequestHost; mask != "" {
		out.Host = strings.ReplaceAll(mask, "${PORT}", port)
	}
	proxied.SetXForwarded()
	// The guest must not learn the tokens of this server.
	for _, header := range []string{trafficTokenHeader, sandboxIDHeader, sandboxPortHeader} {
		out.Header.Del(header)
	}
	if isSameSecret(out.Header.Get(accessTokenHeader), request.sandbox.AccessToken) {
		out.Header.Del(accessTokenHeader)
	}
	if bearer.Hash(out.Header.Get(apiKeyHeader)) == request.sandbox.Client.Token.SHA256 {
		out.Header.Del(apiKeyHeader)
	}
}
