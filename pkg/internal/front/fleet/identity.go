package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	// hostName is in every host's certificate. Nomad says which host is where.
	hostName = "host.mirage.internal"

	authorityLife = 20 * 365 * 24 * time.Hour
)

func identityPath(home store.Home) string  { return filepath.Join(home.FleetDir(), "identity.pem") }
func authorityPath(home store.Home) string { return filepath.Join(home.FleetDir(), "authority.pem") }

// identity is a key with its certificate, followed by that of the fleet's
// authority. It is stored as one PEM file.
type identity struct {
	tls.Certificate
	roots *x509.CertPool
}

const maxIdentitySize = 1 << 20

func loadIdentity(path string) (identity, error) {
	data, err := textfile.ReadFile(path, maxIdentitySize)
	if err != nil {
		return identity{}, err
	}
	id, err := parseIdentity(data)
	if err != nil {
		return identity{}, errdefs.New(api.CodeCorrupt, "%s is not a fleet identity: %w", path, err).
			WithHint("Make another with `mirage fleet grant`.")
	}
	return id, nil
}

func parseIdentity(data []byte) (identity, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return identity{}, err
	}
	root, err := x509.ParseCertificate(pair.Certificate[len(pair.Certificate)-1])
	if err != nil {
		return identity{}, err
	}
	id := identity{Certificate: pair, roots: x509.NewCertPool()}
	id.roots.AddCert(root)
	return id, nil
}

// config has each side prove that it belongs to the fleet. A certificate is good
// for one side only, so a host cannot call another.
func (id identity) config() *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		NextProtos:   []string{protocol, formerProtocol},
		Certificates: []tls.Certificate{id.Certificate},
		ServerName:   hostName,
		RootCAs:      id.roots,
		ClientCAs:    id.roots,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
}

// issue makes a key, signs its certificate, and returns the file of that new identity. On the
// zero identity it makes a self-signed one, which is how the authority is made.
func (id identity) issue(template *x509.Certificate, life time.Duration) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore = time.Now().Add(-time.Hour) // another machine's clock may be behind
	template.NotAfter = time.Now().Add(life)
	parent, signer := id.Leaf, id.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	file := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	for _, der := range slices.Concat([][]byte{certificate}, id.Certificate.Certificate) {
		file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return file, nil
}

func (id identity) issueHost() ([]byte, error) {
	template := &x509.Certificate{
		DNSNames:    []string{hostName},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	return id.issue(template, authorityLife)
}

// issueClient names the caller, and the profile that it is held to, if any.
func (id identity) issueClient(name, profile string, life time.Duration) ([]byte, error) {
	subject := pkix.Name{CommonName: name}
	if profile != "" {
		subject.OrganizationalUnit = []string{profile}
	}
	template := &x509.Certificate{
		Subject:     subject,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	return id.issue(template, life)
}

// issuedHere reports whether this home holds the authority behind an identity.
func issuedHere(home store.Home, file string) bool {
	authority, err := loadIdentity(authorityPath(home))
	if err != nil {
		return false
	}
	id, err := parseIdentity([]byte(file))
	if err != nil {
		return false
	}
	return id.Leaf.CheckSignatureFrom(authority.Leaf) == nil
}

// ensureAuthority makes the fleet's authority, once.
func ensureAuthority(home store.Home) (identity, error) {
	authority, err := loadIdentity(authorityPath(home))
	if !errors.Is(err, fs.ErrNotExist) {
		return authority, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Mirage fleet"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	file, err := identity{}.issue(template, authorityLife)
	if err != nil {
		return identity{}, err
	}
	if err := os.MkdirAll(home.FleetDir(), 0o700); err != nil {
		return identity{}, err
	}
	if err := hostfs.WriteFile(authorityPath(home), file); err != nil {
		return identity{}, err
	}
	return loadIdentity(authorityPath(home))
}

// Grant returns an identity for another person or machine.
func Grant(home store.Home, name, profile string, life time.Duration) ([]byte, error) {
	authority, err := loadIdentity(authorityPath(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.New(api.CodeNotFound, "this machine does not hold the fleet's authority").
			WithHint("Run this where `mirage fleet init` ran.")
	}
	if err != nil {
		return nil, err
	}
	return authority.issueClient(name, profile, life)
}

// Join makes the identity in a file this home's own.
func Join(home store.Home, path string) error {
	if _, err := loadIdentity(path); err != nil {
		return err
	}
	data, err := textfile.ReadFile(path, maxIdentitySize)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(home.FleetDir(), 0o700); err != nil {
		return err
	}
	return hostfs.WriteFile(identityPath(home), data)
}
