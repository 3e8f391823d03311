package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// trustAnchor is where update-ca-certificates looks, so the certificates also
// survive the installation of a distribution's own.
const trustAnchor = "usr/local/share/ca-certificates/mirage.crt"

// systemBundles are the distributions' lists of authorities. The first is made
// in an image that has none.
var systemBundles = []string{
	"etc/ssl/certs/ca-certificates.crt",
	"etc/pki/tls/certs/ca-bundle.crt",
	"etc/ssl/ca-bundle.pem",
	"etc/ssl/cert.pem",
}

// bundleVariables point the programs that bring their own list to the system's.
var bundleVariables = []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"}

// trust is the host's certificates as they are installed in a guest.
type trust struct {
	applied bool
	pem     string
	env     []string
}

// apply installs pem under root, in place of what an earlier call or an earlier
// boot installed.
func (t *trust) apply(root string, certificates []byte) error {
	pem := strings.TrimSpace(string(certificates))
	if pem != "" {
		pem += "\n"
	}
	if t.applied && pem == t.pem {
		return nil
	}
	*t = trust{applied: true, pem: pem}
	anchor := filepath.Join(root, trustAnchor)
	previous := readSmall(anchor)
	if pem == "" && previous == "" {
		return nil
	}
	bundles := findBundles(root)
	var errs []error
	for _, bundle := range bundles {
		errs = append(errs, editFile(bundle, func(old string) string { return replaceCertificates(old, previous, pem) }))
	}
	if pem == "" {
		return errors.Join(append(errs, os.Remove(anchor))...)
	}
	t.env = []string{"NODE_EXTRA_CA_CERTS=" + anchor}
	for _, name := range bundleVariables {
		t.env = append(t.env, name+"="+bundles[0])
	}
	return errors.Join(append(errs, overwrite(anchor, pem))...)
}

func findBundles(root string) (found []string) {
	for _, bundle := range systemBundles {
		if _, err := os.Stat(filepath.Join(root, bundle)); err == nil {
			found = append(found, filepath.Join(root, bundle))
		}
	}
	if found == nil {
		return []string{filepath.Join(root, systemBundles[0])}
	}
	return found
}

func replaceCertificates(bundle, previous, pem string) string {
	if previous != pem {
		bundle = strings.ReplaceAll(bundle, previous, "")
	}
	if strings.Contains(bundle, pem) {
		return bundle
	}
	if bundle != "" && !strings.HasSuffix(bundle, "\n") {
		bundle += "\n"
	}
	return bundle + pem
}
