package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func TestAMountedListOfAuthoritiesIsLeftAlone(t *testing.T) {
	const mounted = "/etc/ssl/certs/ca-certificates.crt"
	root := t.TempDir()
	if err := overwrite(filepath.Join(root, mounted), "HOST\n"); err != nil {
		t.Fatal(err)
	}
	// Alpine has this second name for it.
	if err := os.Symlink("certs/ca-certificates.crt", filepath.Join(root, "etc/ssl/cert.pem")); err != nil {
		t.Fatal(err)
	}
	setup := wire.Setup{TrustPEM: []byte("MIRAGE"), Mounts: []string{mounted}}
	if err := new(trust).apply(root, setup); err != nil {
		t.Fatal(err)
	}
	if content := readFileOrEmpty(filepath.Join(root, mounted)); content != "HOST\n" {
		t.Errorf("the host's file holds %q", content)
	}
}
