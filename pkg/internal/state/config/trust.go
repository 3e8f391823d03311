package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// TrustKey is the setting that names files of certificate authorities.
const TrustKey = "trust_certificates"

const (
	// maxTrustSize limits each file, and all the authorities together.
	maxTrustSize = 1 << 20
	// trustComment stands above each authority. In a guest's bundle it tells one that may be
	// taken out again from the same one that came with the image.
	trustComment = "# Added by Mirage's setting " + TrustKey + "\n"
	// pkcs7SignedData is the encoded object identifier in a .p7b file, as Windows exports a chain.
	pkcs7SignedData = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02"
)

// TrustFiles are the paths of files with certificate authorities, as PEM or DER.
type TrustFiles []string

// PEM returns each authority once, and nothing else of the files, such as a private key.
// Loading the settings does not read them, so that a lost file cannot stop `config unset`.
func (files TrustFiles) PEM() ([]byte, error) {
	var all []byte
	seen := map[string]bool{}
	for _, path := range files {
		authorities, err := readAuthorities(path)
		if err != nil {
			return nil, errdefs.New(api.CodeInvalidArgument, "the setting %s: %w", TrustKey, err).
				WithHint("Name files with the certificates of authorities, as PEM or DER. " +
					"Change the list with `mirage config set " + TrustKey + " FILE,…` (config_set).")
		}
		for _, authority := range authorities {
			if !seen[string(authority.Raw)] {
				seen[string(authority.Raw)] = true
				all = append(all, trustComment...)
				all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw})...)
			}
		}
		if len(all) > maxTrustSize {
			return nil, textfile.TooLarge("the list of the authorities in "+TrustKey, maxTrustSize)
		}
	}
	return all, nil
}

func readAuthorities(path string) ([]*x509.Certificate, error) {
	// Opening a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	content, err := textfile.ReadRaw(path, maxTrustSize)
	if err != nil {
		return nil, err
	}
	certificates, err := parseCertificates(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	// A chain that was saved from a browser begins with the server's own certificate.
	authorities := slices.DeleteFunc(certificates, func(c *x509.Certificate) bool {
		return !c.IsCA && !bytes.Equal(c.RawIssuer, c.RawSubject)
	})
	if len(authorities) == 0 {
		return nil, fmt.Errorf("%s holds a server's certificate, and not that of its authority", path)
	}
	return authorities, nil
}

func parseCertificates(content []byte) ([]*x509.Certificate, error) {
	if found, err := x509.ParseCertificates(content); err == nil && len(found) > 0 {
		return found, nil
	}
	// Files that were joined keep their byte-order marks.
	text := bytes.ReplaceAll(textfile.Decode(content), []byte(textfile.UTF8), nil)
	var found []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a certificate that cannot be read: %w", err)
		}
		found = append(found, certificate)
	}
	isPKCS7 := bytes.Contains(text, []byte("-----BEGIN PKCS7")) || bytes.Contains(content, []byte(pkcs7SignedData))
	switch {
	case len(found) < bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----")):
		return nil, errors.New("holds a certificate that is damaged or cut short")
	case len(found) == 0 && isPKCS7:
		return nil, errors.New("is PKCS #7, which `openssl pkcs7 -print_certs` converts to PEM")
	case len(found) == 0 && bytes.Contains(text, []byte("-----BEGIN TRUSTED CERTIFICATE")):
		return nil, errors.New("is in OpenSSL's own format, which `openssl x509` converts to PEM")
	case len(found) == 0:
		return nil, errors.New("holds no certificate")
	}
	return found, nil
}

// checkAbsolute refuses a relative path, which would start from the working folder of each
// command. An agent may be able to write there.
func checkAbsolute(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("the path %q must start with /", path)
	}
	return nil
}
