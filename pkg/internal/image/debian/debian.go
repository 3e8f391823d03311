// Package debian fetches and reads Debian's packages, without root or dpkg. A
// Debian host gets them through apt, and so through its own mirrors and proxies.
// Any other host reads a mirror and checks the archive's signature itself.
package debian

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// Archive says where packages come from.
type Archive struct {
	// Cache is the root of the cache.
	Cache string
	// Mirror is a host name or the address of the folder that holds dists/.
	// Empty means apt on a Debian host, and DefaultMirror elsewhere.
	Mirror string
	// Keyring is a file of OpenPGP keys, binary or armored, that replace
	// Debian's for a Mirror that signs with its own.
	Keyring string
	// Proxy applies wherever no proxy variable is set.
	Proxy config.Proxy
}

// Folder returns the part of the cache for something made from this archive's
// packages. Homes that trust different archives never use each other's.
func (a Archive) Folder(what string, arch api.Arch) cache.Folder {
	name := what + "-" + string(arch)
	if a.Mirror != "" || a.Keyring != "" {
		sum := sha256.Sum256([]byte(a.Mirror + "\n" + a.Keyring))
		name += "-" + hex.EncodeToString(sum[:8])
	}
	return cache.Folder{Root: a.Cache, Name: name}
}

// Package is one version of a package.
type Package struct {
	Name, Version string
	// Depends names the first choice of each dependency.
	Depends []string

	filename string
	size     int64
	digest   download.Digest
}

// repository gets an archive's packages of one architecture, through apt or from a mirror.
type repository interface {
	// find returns the zero Package for a name that the archive lacks.
	find(ctx context.Context, name string) (Package, error)
	// fetch returns a verified .deb, and a function that deletes it.
	fetch(ctx context.Context, pkg Package) (path string, discard func(), err error)
}

// Index is an archive's current list of packages for one architecture.
type Index struct {
	repository repository
	arch       api.Arch
}

// Open brings the list of packages up to date.
func (a Archive) Open(ctx context.Context, arch api.Arch) (*Index, error) {
	if arch != api.AMD64 && arch != api.ARM64 {
		return nil, errdefs.New(api.CodeUnsupported,
			"Mirage has no Linux for the architecture %q", arch).
			WithHint("Use amd64 or arm64.")
	}
	repo, err := a.openRepository(ctx, arch)
	if err != nil {
		return nil, fmt.Errorf("read Debian's list of packages: %w", err)
	}
	return &Index{repository: repo, arch: arch}, nil
}

func (a Archive) openRepository(ctx context.Context, arch api.Arch) (repository, error) {
	if sources := a.aptSources(ctx); len(sources) > 0 {
		return openApt(ctx, a, arch, sources)
	}
	return openMirror(ctx, a, arch)
}

// Find returns the newest version of a package.
func (i *Index) Find(ctx context.Context, name string) (Package, error) {
	pkg, err := i.repository.find(ctx, name)
	if err != nil {
		return Package{}, err
	}
	if pkg.Name == "" {
		return Package{}, errdefs.New(api.CodeNotFound,
			"the Debian archive has no package %s for %s", name, i.arch).
			WithHint("%s", mirrorHint)
	}
	return pkg, nil
}

// Visitor receives one file of a package. The header's name is clean and
// relative, as in "usr/bin/busybox".
type Visitor func(header *tar.Header, content io.Reader) error

// Unpack downloads a package and calls visit for each of its files. If that succeeds,
// it deletes the download.
func (i *Index) Unpack(ctx context.Context, pkg Package, visit Visitor) error {
	path, discard, err := i.repository.fetch(ctx, pkg)
	if err != nil {
		return err
	}
	if err := visitPackage(ctx, path, "Unpacking "+pkg.Name, visit); err != nil {
		return fmt.Errorf("unpack %s: %w", pkg.Name, err)
	}
	discard()
	return nil
}

const mirrorHint = "Try again, or name another Debian mirror with " +
	"`mirage config set mirror URL` (config_set)."
