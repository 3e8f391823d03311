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
	"math/big"
	"time"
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
	key, err := deriveKey(seed, "authority "+id)
	if err != nil {
		return nil, err
	}
	subject := pkix.Name{Organization: []string{"Mirage"}, CommonName: "Mirage VM " + id}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               subject,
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
	return &authority{certificate: certificate, key: key}, err
}

// deriveKey returns the P-256 key that follows from a seed and a label.
func deriveKey(seed []byte, label string) (*ecdsa.PrivateKey, error) {
	for {
		scalar, err := hkdf.Key(sha256.New, seed, nil, label, seedSize)
		if err != nil {
			return nil, err
		}
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar); err == nil {
			return key, nil
		}
		// One scalar in 2^32 is out of range. Then try again with another label.
		label += "'"
	}
}

// issue returns a new server certificate for host.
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
