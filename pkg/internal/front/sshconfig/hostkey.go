package sshconfig

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// keyAlias is the name under which ssh looks the key up, whichever VM it connects to.
const keyAlias = "mirage"

// HostKey returns the key that answers for all VMs of a home. It never enters a guest. On first
// use it is made, with the known_hosts file that names it.
func HostKey(ctx context.Context, home store.Home) (ssh.Signer, error) {
	if err := os.MkdirAll(home.SSHDir(), 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(ctx, home.SSHDir())
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	encoded, err := os.ReadFile(home.SSHHostKeyFile())
	if errors.Is(err, fs.ErrNotExist) {
		encoded, err = makeKey(home)
	}
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey(encoded)
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "%s holds no key: %w", home.SSHHostKeyFile(), err).
			WithHint("Delete it, and Mirage makes a new one.")
	}
	// A file that names another key stays, so that ssh notices.
	if _, err := os.Stat(home.SSHKnownHostsFile()); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	line := append([]byte(keyAlias+" "), ssh.MarshalAuthorizedKey(key.PublicKey())...)
	return key, hostfs.WriteFile(home.SSHKnownHostsFile(), line)
}

// makeKey first removes what names an earlier key, so that being killed leaves no mismatch.
func makeKey(home store.Home) (encoded []byte, err error) {
	if err := os.Remove(home.SSHKnownHostsFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	encoded = pem.EncodeToMemory(block)
	return encoded, hostfs.WriteFile(home.SSHHostKeyFile(), encoded)
}
