package mcpserver

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/server"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	endpoint           = "/mcp"
	headerTimeout      = 10 * time.Second
	bodyTimeout        = 2 * time.Minute
	idleTimeout        = 2 * time.Minute
	sessionIdleTimeout = time.Hour
	maxHeaderSize      = 32 << 10
)

// HTTPOptions configures the streamable HTTP transport.
type HTTPOptions struct {
	// Address is HOST:PORT, :PORT or PORT. The host defaults to 127.0.0.1.
	Address string
	// Dir is the folder that callers' relative host paths start from.
	Dir string
	// DirGiven says that a person named Dir. That counts only for the holder of Token.
	DirGiven bool
	// Token, if set, is accepted beside those in the settings.
	Token *config.Token
	// Ready is told the URL once the server listens.
	Ready func(url string)
}

// ListenAndServe serves streamable HTTP until ctx ends.
func (s *Server) ListenAndServe(ctx context.Context, options HTTPOptions) error {
	settings, err := config.Load(s.Home)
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
	if err := bearer.RecordServerToken(s.Home, options.Token); err != nil {
		return errors.Join(err, listener.Close())
	}
	libraryLog := zap.NewStdLog(zap.L())
	// Below this level the library logs session ids.
	warnings := slog.NewTextHandler(libraryLog.Writer(), &slog.HandlerOptions{Level: slog.LevelWarn})
	transport := server.NewStreamableHTTPServer(s.protocol,
		// The older revisions need a session to carry a question to the person.
		server.WithStateful(true),
		server.WithSessionIdleTTL(sessionIdleTimeout),
		server.WithSessionOwner(func(r *http.Request) string {
			return clientOf(r.Context()).Owner()
		}),
		server.WithMaxRequestBodyBytes(int64(s.load.messageSize)),
		server.WithStreamableHTTPLogger(slog.New(warnings)),
		server.WithDisableLocalhostProtection(true), // guard checks Host on every address
	)
	guarded := &guard{
		home:        s.Home,
		options:     options,
		certificate: certificate,
		next:        s.withinLimits(transport),
	}
	front := &http.Server{
		Handler:           panics.Handler(answerPanic, guarded.ServeHTTP),
		ErrorLog:          libraryLog,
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
	return transport.Shutdown(context.WithoutCancel(ctx))
}

// withinLimits reads a request's body, and passes it on if its caller has room for it.
func (s *Server) withinLimits(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		owner := clientOf(r.Context()).Owner()
		received := s.load.receive(owner)
		defer received.release()
		if err := readBody(received, w, r); err != nil {
			reject(w, http.StatusBadRequest,
				errdefs.New(api.CodeInvalidArgument, "read the request: %w", err))
			return
		}
		if err := received.admit(received.envelope()); err != nil {
			logRefusal(owner, err)
			status := http.StatusRequestEntityTooLarge
			if errdefs.From(err).Retryable {
				status = http.StatusTooManyRequests
				w.Header().Set("Retry-After", "1")
			}
			reject(w, status, err)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(received.text))
		next.ServeHTTP(w, r)
	})
}

// readBody has a deadline of its own, since the server's would also end a long call.
func readBody(to io.Writer, w http.ResponseWriter, r *http.Request) error {
	connection := http.NewResponseController(w)
	if err := connection.SetReadDeadline(time.Now().Add(bodyTimeout)); err != nil {
		return err
	}
	if _, err := io.Copy(to, r.Body); err != nil {
		return err
	}
	return connection.SetReadDeadline(time.Time{})
}

func loadCertificate(settings config.HTTP) (*tls.Certificate, error) {
	if settings.TLSCert == "" && settings.TLSKey == "" {
		return nil, nil
	}
	certificate, err := readKeyPair(settings.TLSCert, settings.TLSKey)
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "load the TLS certificate: %w", err).
			WithHint("Set http.tls_cert and http.tls_key to PEM files with `mirage config set`.")
	}
	return &certificate, nil
}

func readKeyPair(certificateFile, keyFile string) (tls.Certificate, error) {
	const maxSize = 1 << 20
	certificate, err := textfile.ReadFile(certificateFile, maxSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textfile.ReadFile(keyFile, maxSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

func listen(address string, certificate *tls.Certificate) (_ net.Listener, url string, _ error) {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	local, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, "", errdefs.New(api.CodeInvalidArgument, "%w", err).
			WithHint("Give a port, or an address such as 127.0.0.1:8765.")
	}
	if !local.IP.IsLoopback() && certificate == nil {
		return nil, "", errdefs.New(api.CodeInvalidArgument,
			"%s can be reached from other machines, so it needs TLS", address).
			WithHint("Set http.tls_cert and http.tls_key with `mirage config set`, " +
				"or listen on 127.0.0.1.")
	}
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, "", errdefs.New(api.CodeUnavailable, "%w", err).
			WithHint("Pick another port, or 0 for a free one.")
	}
	url = "://" + listener.Addr().String() + endpoint
	if certificate == nil {
		return listener, "http" + url, nil
	}
	secured := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*certificate}})
	return secured, "https" + url, nil
}
