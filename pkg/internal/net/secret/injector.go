package secret

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"sync"
)

// Injector holds the secrets that one VM was given. It reads their values for
// each request, so setting or removing one takes effect at once.
type Injector struct {
	store       Store
	authorityID string
	// roots returns the authorities that verify the real servers. Nil stands for the host's.
	roots func() *x509.CertPool

	mu        sync.Mutex
	names     []string
	authority *authority
}

// NewInjector returns an injector without secrets. The same authorityID always
// gives the same certificate authority. Real servers may prove their names to the host's
// authorities, or to those in trustPEM.
func NewInjector(store Store, authorityID string, trustPEM []byte) *Injector {
	// Reading the host's authorities is slow, and most VMs never need them.
	roots := sync.OnceValue(func() *x509.CertPool { return hostRootsWith(trustPEM) })
	return &Injector{store: store, authorityID: authorityID, roots: roots}
}

func hostRootsWith(trustPEM []byte) *x509.CertPool {
	if len(trustPEM) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(trustPEM)
	return pool
}

// SetSecrets replaces the VM's secrets.
func (i *Injector) SetSecrets(ctx context.Context, names []string) (err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(names) > 0 && i.authority == nil {
		i.authority, err = i.store.authority(ctx, i.authorityID)
		if err != nil {
			return err
		}
	}
	i.names = slices.Clone(names)
	return nil
}

// ForGuest returns NAME=PLACEHOLDER for each secret, and the certificate that the
// guest has to trust. Without secrets it needs neither.
func (i *Injector) ForGuest() (env []string, trustPEM []byte) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.names) == 0 {
		return nil, nil
	}
	for _, name := range i.names {
		env = append(env, name+"="+i.store.Placeholder(name))
	}
	block := &pem.Block{Type: "CERTIFICATE", Bytes: i.authority.certificate.Raw}
	return env, pem.EncodeToMemory(block)
}

// Authority returns the id of the authority that the guest was told to trust,
// or nothing if it never was.
func (i *Injector) Authority() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.authority == nil {
		return ""
	}
	return i.authorityID
}

// Covers reports whether one of the VM's secrets is bound to a host and port.
func (i *Injector) Covers(host string, port uint16) bool {
	return len(i.bound(host, port)) > 0
}

// bound returns those of the VM's secrets that may be sent to a host and port.
func (i *Injector) bound(host string, port uint16) []record {
	i.mu.Lock()
	names := i.names
	i.mu.Unlock()
	var secrets []record
	for _, name := range names {
		if secret, err := i.store.load(name); err == nil && secret.covers(host, port) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}
