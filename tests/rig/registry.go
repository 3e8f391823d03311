package rig

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"
)

// The one account of a Registry.
const (
	RegistryUser     = "ann"
	RegistryPassword = "sesame"
)

// Registry is Docker's registry on loopback, which lets only one user in.
type Registry struct {
	Host string

	dir    string
	server *exec.Cmd
}

// StartRegistry returns an empty registry that ends with the test.
func StartRegistry(t testing.TB) Registry {
	t.Helper()
	// Listening for a moment finds a free port.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	r := Registry{Host: listener.Addr().String(), dir: t.TempDir()}
	Must(t, listener.Close())

	hash, err := bcrypt.GenerateFromPassword([]byte(RegistryPassword), bcrypt.MinCost)
	Must(t, err)
	Must(t, os.WriteFile(r.dir+"/htpasswd", fmt.Appendf(nil, "%s:%s\n", RegistryUser, hash), 0o600))
	Must(t, os.WriteFile(r.dir+"/config.yml", fmt.Appendf(nil, `version: 0.1
storage: {filesystem: {rootdirectory: "%[1]s/data"}}
auth: {htpasswd: {realm: test, path: "%[1]s/htpasswd"}}
http: {addr: %[2]q}
`, r.dir, r.Host), 0o600))

	r.server = exec.CommandContext(t.Context(), "docker-registry", "serve", r.dir+"/config.yml")
	Must(t, r.server.Start())
	t.Cleanup(r.Stop)
	Eventually(t, "the registry listens", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.Host)
		return err == nil && conn.Close() == nil
	})
	return r
}

// Stop ends the registry early.
func (r Registry) Stop() {
	_ = r.server.Process.Kill()
	_ = r.server.Wait()
}

// LogIn does to a home what `docker login` does.
func (r Registry) LogIn(t testing.TB, h *Home) {
	t.Helper()
	Must(t, os.MkdirAll(h.Path("docker"), 0o700))
	secret := base64.StdEncoding.EncodeToString([]byte(RegistryUser + ":" + RegistryPassword))
	config := fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.Host, secret)
	Must(t, os.WriteFile(h.Path("docker", "config.json"), config, 0o600))
}

// Publish pushes an image, and returns its reference.
func (r Registry) Publish(t testing.TB, repository string, image v1.Image) string {
	t.Helper()
	reference := r.Host + "/" + repository
	parsed, err := name.ParseReference(reference)
	Must(t, err)
	account := &authn.Basic{Username: RegistryUser, Password: RegistryPassword}
	Must(t, remote.Write(parsed, image, remote.WithAuth(account), remote.WithContext(t.Context())))
	return reference
}

// BlobPath returns the file in which the registry keeps a blob, for a test to damage.
func (r Registry) BlobPath(digest v1.Hash) string {
	return filepath.Join(r.dir, "data/docker/registry/v2/blobs", digest.Algorithm, digest.Hex[:2], digest.Hex, "data")
}
