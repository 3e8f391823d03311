package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// bootWith applies an authority as a new boot does, and returns the variables.
func bootWith(t *testing.T, root, authority string) environment {
	t.Helper()
	setup := wire.Setup{TrustPEM: []byte(authority)}
	if authority != "" {
		setup.PublicRootsPEM = []byte("PUBLIC\n")
	}
	var installed trust
	if err := installed.apply(root, setup); err != nil {
		t.Fatal(err)
	}
	return installed.env
}

func writeUnder(t *testing.T, root, name, content string) {
	t.Helper()
	if err := overwrite(filepath.Join(root, name), content); err != nil {
		t.Fatal(err)
	}
}

func wantNamed(t *testing.T, env environment, variable, want string) {
	t.Helper()
	if path, _ := env.get(variable); readFileOrEmpty(path) != want {
		t.Errorf("%s names %q, which holds %q, want %q", variable, path, readFileOrEmpty(path), want)
	}
}

func TestABundleThatMirageMakesHasThePublicRoots(t *testing.T) {
	root := t.TempDir()
	for _, authority := range []string{"FIRST\n", "FIRST\n", "SECOND\n"} {
		wantNamed(t, bootWith(t, root, authority), "SSL_CERT_FILE", "PUBLIC\n"+authority)
	}
}

func TestABundleWithOnlyMiragesAuthorityGetsThePublicRoots(t *testing.T) {
	root := t.TempDir()
	writeUnder(t, root, trustAnchor, "MIRAGE\n")
	writeUnder(t, root, systemBundles[0], "MIRAGE\n")
	wantNamed(t, bootWith(t, root, "MIRAGE\n"), "SSL_CERT_FILE", "PUBLIC\nMIRAGE\n")
}

func TestFedorasOnlyBundleIsFoundAndGetsNoOtherRoots(t *testing.T) {
	root := t.TempDir()
	writeUnder(t, root, "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "FEDORA\n")
	env := bootWith(t, root, "MIRAGE\n")
	wantNamed(t, env, "SSL_CERT_FILE", "FEDORA\nMIRAGE\n")
	wantNamed(t, env, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "FEDORA\nMIRAGE\n")
	wantNamed(t, env, "DENO_CERT", "MIRAGE\n")
}

func TestTheAuthorityGoesWhereEachFamilyRebuildsItsBundlesFrom(t *testing.T) {
	for _, folder := range []string{
		"etc/pki/ca-trust/source/anchors", "etc/pki/trust/anchors", "etc/ca-certificates/trust-source/anchors",
	} {
		root := t.TempDir()
		if err := os.MkdirAll(filepath.Join(root, folder), 0o755); err != nil {
			t.Fatal(err)
		}
		for _, authority := range []string{"FIRST\n", "SECOND\n"} {
			bootWith(t, root, authority)
			if got := readFileOrEmpty(filepath.Join(root, folder, "mirage.crt")); got != authority {
				t.Errorf("%s has %q, want %q", folder, got, authority)
			}
		}
		bootWith(t, root, "")
		if left, err := os.ReadDir(filepath.Join(root, folder)); len(left) > 0 || err != nil {
			t.Errorf("without secrets %s has %v, %v", folder, left, err)
		}
	}
}
