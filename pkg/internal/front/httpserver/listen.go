package httpserver

import (
	"crypto/tls"
	"net"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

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
	url = "://" + listener.Addr().String()
	if certificate == nil {
		return stallListener{listener}, "http" + url, nil
	}
	secured := tls.NewListener(stallListener{listener}, &tls.Config{Certificates: []tls.Certificate{*certificate}})
	return secured, "https" + url, nil
}
