package oci

import (
	"cmp"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

// credentials are Docker's for one repository, looked up once. If that fails, the
// registry is asked without any: settings often name a helper program that is gone or
// off the PATH, and a public image needs none.
type credentials struct {
	once  sync.Once
	found authn.Authenticator
	// failure is why there are none. It matters only if the registry refuses.
	failure error
}

// Resolve implements authn.Keychain.
func (c *credentials) Resolve(target authn.Resource) (authn.Authenticator, error) {
	c.once.Do(func() {
		c.found, c.failure = authn.DefaultKeychain.Resolve(target)
		if c.failure != nil {
			c.found = authn.Anonymous
		}
	})
	return c.found, nil
}

func dockerFolder() string {
	folder := os.Getenv("DOCKER_CONFIG")
	home, err := os.UserHomeDir()
	if folder == "" && err == nil {
		return filepath.Join(home, ".docker")
	}
	return folder
}

// checkCredentialFiles refuses a huge credentials file of Docker's or Podman's, which the
// library would read whole. Like the library, it looks only at the first that exists.
func checkCredentialFiles() error {
	const limit = 16 << 20
	home, _ := os.UserHomeDir()
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	for _, path := range []string{
		filepath.Join(dockerFolder(), "config.json"),
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(configHome, "containers/auth.json"),
	} {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if info.Size() > limit {
			return textfile.TooLarge(path, limit)
		}
		break
	}
	return nil
}
