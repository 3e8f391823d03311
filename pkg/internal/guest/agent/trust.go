package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/guest/mounts"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// trustAnchor is where update-ca-certificates looks, so the certificates also
// survive the installation of a distribution's own.
const trustAnchor = "usr/local/share/ca-certificates/mirage.crt"

// otherAnchors are the same for the other families of distributions. Each is written
// only where its folder exists.
var otherAnchors = []string{
	"etc/pki/ca-trust/source/anchors/mirage.crt",          // Fedora and its derivatives
	"etc/pki/trust/anchors/mirage.crt",                    // SUSE
	"etc/ca-certificates/trust-source/anchors/mirage.crt", // Arch
}

// systemBundles are the distributions' lists of authorities. The first is made
// in an image that has none.
var systemBundles = []string{
	"etc/ssl/certs/ca-certificates.crt",
	"etc/pki/tls/certs/ca-bundle.crt",
	"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"etc/ssl/ca-bundle.pem",
	"etc/ssl/cert.pem",
}

// openSSLVariable names the list that most programs go by.
const openSSLVariable = "SSL_CERT_FILE"

// extraVariables name certificates that a program trusts besides its own.
var extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}

// trustVariables point programs to a list of authorities.
var trustVariables = append([]string{
	openSSLVariable, "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}, extraVariables...)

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
	previous := readFileOrEmpty(anchor)
	if pem == "" && previous == "" {
		return nil
	}
	change := trustChange{root: root, setup: setup, previous: previous, pem: pem}
	bundles := findBundles(root, setup)
	// Each file is written even if another fails.
	var errs []error
	for _, bundle := range bundles {
		if !isMounted(root, setup, strings.TrimPrefix(bundle, root)) {
			errs = append(errs, change.installInSystemBundle(bundle))
		}
	}
	env := change.installInImageBundles(bundles[0], anchor)
	if pem != "" {
		t.env = env
	}
	for _, other := range otherAnchors {
		other = filepath.Join(root, other)
		if _, err := os.Stat(filepath.Dir(other)); err == nil {
			errs = append(errs, writeAnchor(other, pem))
		}
	}
	errs = append(errs, writeAnchor(anchor, pem))
	return errors.Join(errs...)
}

// trustChange replaces the certificates previous with pem, in the files under root.
type trustChange struct {
	root          string
	setup         wire.Setup
	previous, pem string
}

func (c trustChange) installInSystemBundle(bundle string) error {
	return editFile(bundle, func(old string) string {
		// The variables put this list in the place of a program's built-in roots. So if
		// it had only Mirage's authority, no other server would be trusted.
		if strings.TrimSpace(replaceCertificates(old, c.previous, "")) == "" {
			old = string(c.setup.PublicRootsPEM)
		}
		return replaceCertificates(old, c.previous, c.pem)
	})
}

// installInImageBundles returns a value for each of trustVariables. Where the image sets one
// to a list of its own, that list gets the certificates and stays in use, since it may hold
// authorities that the system's lacks.
func (c trustChange) installInImageBundles(systemBundle, anchor string) (env []string) {
	replace := func(old string) string { return replaceCertificates(old, c.previous, c.pem) }
	fallback := systemBundle
	for _, name := range trustVariables {
		bundle, found := imageBundle(c.root, c.setup, name)
		installed := found && editFile(bundle, replace) == nil
		switch {
		case installed && name == openSSLVariable:
			fallback = bundle // This variable comes first, so the others follow it.
		case !installed && slices.Contains(extraVariables, name):
			bundle = anchor
		case !installed:
			bundle = fallback
		}
		env = append(env, name+"="+bundle)
	}
	return env
}

// writeAnchor removes the file when there are no certificates.
func writeAnchor(path, pem string) error {
	if pem != "" {
		return overwrite(path, pem)
	}
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// imageBundle returns the file that a variable of the image names.
func imageBundle(root string, setup wire.Setup, variable string) (path string, found bool) {
	path, _ = environment(setup.Process.Env).get(variable)
	if !filepath.IsAbs(path) || isMounted(root, setup, path) {
		return "", false
	}
	path = filepath.Join(root, path)
	info, err := os.Stat(path)
	return path, err == nil && info.Mode().IsRegular()
}

// isMounted reports whether a path is a mount, or leads into one. Such a file is left alone: it
// is the host's, and is not served until after the setup.
func isMounted(root string, setup wire.Setup, path string) bool {
	resolved, err := mounts.Resolve(root, path, setup.Mounts)
	return err == nil && slices.Contains(setup.Mounts, resolved)
}

func findBundles(root string, setup wire.Setup) (found []string) {
	for _, bundle := range systemBundles {
		if isMounted(root, setup, bundle) {
			continue
		}
		if _, err := os.Stat(filepath.Join(root, bundle)); err == nil {
			found = append(found, filepath.Join(root, bundle))
		}
	}
	if found == nil {
		return []string{filepath.Join(root, systemBundles[0])}
	}
	return found
}

// replaceCertificates treats each certificate alone, because a tool that rebuilds a bundle
// may have put others between them.
func replaceCertificates(bundle, previous, pem string) string {
	if previous == pem && strings.Contains(bundle, pem) {
		return bundle
	}
	wanted := splitCertificates(pem)
	for _, certificate := range splitCertificates(previous) {
		if !slices.Contains(wanted, certificate) {
			bundle = strings.ReplaceAll(bundle, certificate, "")
		}
	}
	for _, certificate := range wanted {
		if strings.Contains(bundle, certificate) {
			continue
		}
		if bundle != "" && !strings.HasSuffix(bundle, "\n") {
			bundle += "\n"
		}
		bundle += certificate
	}
	return bundle
}

// splitCertificates keeps each certificate with the comment above it. The comment tells one
// that the host sent from the same one in the image's own bundle, which has to stay.
func splitCertificates(pem string) (certificates []string) {
	for piece := range strings.SplitAfterSeq(pem, "-----END CERTIFICATE-----") {
		if piece = strings.TrimSpace(piece); piece != "" {
			certificates = append(certificates, piece+"\n")
		}
	}
	return certificates
}
