package agent

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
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

const (
	// openSSLVariable names the list that most programs go by.
	openSSLVariable = "SSL_CERT_FILE"
	// nodeVariable names certificates that Node.js trusts besides its own.
	nodeVariable = "NODE_EXTRA_CA_CERTS"
)

// trustVariables point programs to a list of authorities.
var trustVariables = []string{openSSLVariable, "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", nodeVariable}

// trust is the host's certificates as they are installed in a guest.
type trust struct {
	applied bool
	pem     string
	// env takes the place of the image's variables.
	env []string
}

// apply installs the certificates of setup under root, in place of what an
// earlier call or an earlier boot installed.
func (t *trust) apply(root string, setup wire.Setup) error {
	pem := strings.TrimSpace(string(setup.TrustPEM))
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
	install := func(bundle string) error {
		return editFile(bundle, func(old string) string { return replaceCertificates(old, previous, pem) })
	}
	bundles := findBundles(root)
	var errs []error
	for _, bundle := range bundles {
		errs = append(errs, install(bundle))
	}
	// An image's own list may hold authorities that the system's lacks, so it stays in use.
	usual := bundles[0]
	for _, name := range trustVariables {
		bundle, own := imageBundle(root, setup, name)
		switch own = own && install(bundle) == nil; {
		case own && name == openSSLVariable:
			usual = bundle
		case !own && name == nodeVariable:
			bundle = anchor
		case !own:
			bundle = usual
		}
		if pem != "" {
			t.env = append(t.env, name+"="+bundle)
		}
	}
	if pem == "" {
		return errors.Join(append(errs, os.Remove(anchor))...)
	}
	return errors.Join(append(errs, overwrite(anchor, pem))...)
}

// imageBundle returns the file that a variable of the image names. One in a
// mount does not count: it is the host's, and is not served until after the setup.
func imageBundle(root string, setup wire.Setup, variable string) (path string, found bool) {
	path, _ = environment(setup.Process.Env).get(variable)
	mounted := func(dir string) bool { return strings.HasPrefix(filepath.Clean(path), dir+"/") }
	if !filepath.IsAbs(path) || slices.ContainsFunc(setup.Mounts, mounted) {
		return "", false
	}
	path = filepath.Join(root, path)
	info, err := os.Stat(path)
	return path, err == nil && info.Mode().IsRegular()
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
