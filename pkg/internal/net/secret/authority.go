package secret

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	seedSize = 32
	// leafMargin is how far a guest's clock may be off.
	leafMargin = 30 * 24 * time.Hour
)

// authority is the certificate authority that one VM trusts. It is derived from
// the store's seed and an id, so no VM, snapshot or export holds a key.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func (s Store) authority(ctx context.Context, id string) (*authority, error) {
	seed, err := s.seed(ctx)
	if err != nil {
		return nil, err
	}
	var key *ecdsa.PrivateKey
	for label := "authority " + id; key == nil; label += "'" { // one scalar in 2^32 is out of range
		scalar, err := hkdf.Key(sha256.New, seed, nil, label, seedSize)
		if err != nil {
			return nil, err
		}
		key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{Organization: []string{"Mirage"}, CommonName: "Mirage VM " + id},
		NotBefore:             time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	// Without randomness the signature follows RFC 6979, so every start hands the
	// guest the same bytes.
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &authority{certificate, key}, err
}

// Derive returns 32 secret bytes that depend only on the store's seed and on label.
func (s Store) Derive(ctx context.Context, label string) ([]byte, error) {
	seed, err := s.seed(ctx)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, seed, nil, "derived "+label, seedSize)
}

type seedRecord struct {
	Format int    `json:"format"`
	Seed   []byte `json:"seed"`
}

func (s Store) seed(ctx context.Context) ([]byte, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(ctx, s.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	path := filepath.Join(s.dir, "authority.seed")
	stored, err := hostfs.ReadJSON[seedRecord](path, format)
	if errors.Is(err, fs.ErrNotExist) {
		stored = seedRecord{format, make([]byte, seedSize)}
		_, _ = rand.Read(stored.Seed) // never fails
		err = hostfs.WriteJSON(path, stored)
	}
	if err == nil && len(stored.Seed) != seedSize {
		err = errdefs.New(api.CodeCorrupt, "%s is damaged", path)
	}
	return stored.Seed, err
}

func (a *authority) issue(host string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"Mirage"}},
		DNSNames:    []string{host},
		NotBefore:   time.Now().Add(-leafMargin),
		NotAfter:    time.Now().Add(leafMargin),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, a.certificate, key.Public(), a.key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
