package config

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// certificateFor returns the DER of the authority "company", or of a server that it has signed.
func certificateFor(t testing.TB, name string) []byte {
	const issuer = "company"
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		IsCA:                  name == issuer,
		BasicConstraintsValid: true,
	}
	parent := x509.Certificate{Subject: pkix.Name{CommonName: issuer}}
	der, err := x509.CreateCertificate(rand.Reader, &template, &parent, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return der
}

func asPEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func fileWith(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAuthoritiesAreReadAsPeopleSaveThem(t *testing.T) {
	der := certificateFor(t, "company")
	text := asPEM("CERTIFICATE", der)
	marked := textfile.UTF8.Encode(text)
	for name, content := range map[string][]byte{
		"PEM":        text,
		"DER":        der,
		"CRLF":       bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")),
		"UTF-16":     textfile.UTF16LE.Encode(text),
		"joined":     slices.Concat(marked, marked),
		"with a key": slices.Concat(asPEM("PRIVATE KEY", []byte("secret")), []byte("subject=company\n"), text),
		"a chain":    slices.Concat(asPEM("CERTIFICATE", certificateFor(t, "server")), text),
	} {
		got, err := TrustFiles{fileWith(t, content)}.PEM()
		if string(got) != trustComment+string(text) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestABadFileOfAuthoritiesIsRefusedWhenItIsSet(t *testing.T) {
	home := store.Home{Dir: t.TempDir()}
	text := asPEM("CERTIFICATE", certificateFor(t, "company"))
	for path, want := range map[string]string{
		"ca.crt":                         "must start with /",
		"/no/such.crt":                   "no such file",
		home.Dir:                         "is not a file",
		fileWith(t, nil):                 "holds no certificate",
		fileWith(t, text[:100]):          "cut short",
		fileWith(t, make([]byte, 2<<20)): "larger than 1 MiB",
		fileWith(t, asPEM("CERTIFICATE", []byte("x"))): "cannot be read",
		fileWith(t, certificateFor(t, "server")):       "a server's certificate",

		fileWith(t, asPEM("PKCS7", []byte("x"))):               "openssl pkcs7",
		fileWith(t, []byte("0\x0b"+pkcs7SignedData)):           "openssl pkcs7",
		fileWith(t, asPEM("TRUSTED CERTIFICATE", []byte("x"))): "openssl x509",
	} {
		if err := Set(t.Context(), home, TrustKey, path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	// The loss of a file must not lock the user out of the settings.
	path := fileWith(t, text)
	if err := Set(t.Context(), home, TrustKey, path); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if err := Unset(t.Context(), home, TrustKey); err != nil {
		t.Error(err)
	}
}

func FuzzCertificates(f *testing.F) {
	der := certificateFor(f, "company")
	f.Add(der)
	f.Add(asPEM("CERTIFICATE", der))
	f.Fuzz(func(t *testing.T, content []byte) {
		if found, err := parseCertificates(content); (err == nil) != (len(found) > 0) {
			t.Errorf("got %d certificates and %v", len(found), err)
		}
	})
}
