package mcpserver

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/server"

	"github.com/mirage/mirage/pkg/internal/bearer"
	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	endpoint      = "/mcp"
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	sessionLife   = time.Hour
	maxHeaderSize = 32 << 10
)

// HTTPOptions configures the streamable HTTP transport.
type HTTPOptions struct {
	// Address is HOST:PORT, :PORT or PORT. The host defaults to 127.0.0.1.
	Address string
	// Dir is the folder that callers' relative host paths start from.
	Dir string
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
	if err := bearer.NoteOwn(s.Home, options.Token); err != nil {
		return errors.Join(err, listener.Close())
	}
	transport := server.NewStreamableHTTPServer(s.protocol,
		// The older revisions need a session to carry a question to the person.
		server.WithStateful(true),
		server.WithSessionIdleTTL(sessionLife),
		server.WithSessionOwner(func(r *http.Request) string { return clientOf(r.Context()).Owner() }),
		server.WithMaxRequestBodyBytes(maxMessageSize),
		// Below this level the library logs session ids.
		server.WithStreamableHTTPLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))),
		server.WithDisableLocalhostProtection(true), // guard checks Host on every address
	)
	front := &http.Server{
		Handler:           &guard{home: s.Home, options: options, certificate: certificate, next: transport},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderSize,
	}
	defer context.AfterFunc(ctx, func() { _ = front.Close() })()
	options.Ready(url)
	if err := front.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return transport.Shutdown(context.WithoutCancel(ctx))
}

func loadCertificate(settings config.HTTP) (*tls.Certificate, error) {
	if settings.TLSCert == "" && settings.TLSKey == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(settings.TLSCert, settings.TLSKey)
	if err != nil {
		return nil, errdefs.New(errdefs.InvalidArgument, "load the TLS certificate: %w", err).
			WithHint("Set http.tls_cert and http.tls_key to PEM files with `mirage config set`.")
	}
	return &certificate, nil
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
		return nil, "", errdefs.New(errdefs.InvalidArgument, "%w", err).WithHint("Give a port, or an address such as 127.0.0.1:8765.")
	}
	if !local.IP.IsLoopback() && certificate == nil {
		return nil, "", errdefs.New(errdefs.InvalidArgument, "%s can be reached from other machines, so it needs TLS", address).
			WithHint("Set http.tls_cert and http.tls_key with `mirage config set`, or listen on 127.0.0.1.")
	}
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, "", errdefs.New(errdefs.Unavailable, "%w", err).WithHint("Pick another port, or 0 for a free one.")
	}
	url = "://" + listener.Addr().String() + endpoint
	if certificate == nil {
		return listener, "http" + url, nil
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*certificate}}), "https" + url, nil
}
